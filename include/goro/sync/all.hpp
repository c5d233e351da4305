// `all` and `race`: tasks in parallel, cancelled and joined as the children of a `scope` are.
// A `goexit` in one of the tasks ends the caller too, once the others have been joined.
#pragma once

#include <goro/sync/fork_join.hpp>
#include <goro/sync/select.hpp>

namespace goro {
namespace detail {

/// A branch's value. One that has none was cancelled because a sibling's result had `failure`.
template <class T>
value_of<T> value_of_branch(branch<T>& ended, [[maybe_unused]] std::error_code failure) {
  if (ended.outcome.value) [[likely]]
    return std::move(*ended.outcome.value);
  if constexpr (is_result<T>) {
    return error_for(cancel_reason::cancelled);
  } else {
    throw_error(failure);
  }
}

template <bool Race, class... T>
class branch_tuple {
 public:
  static constexpr bool stops_at_first = Race;
  using value_type =
      std::conditional_t<Race, std::variant<value_of<T>...>, std::tuple<value_of<T>...>>;

  explicit branch_tuple(task<T>&&... tasks) : branches_(std::move(tasks)...) {}

  static constexpr std::size_t size() noexcept { return sizeof...(T); }

  template <class Fn>
  void at(std::size_t index, Fn fn) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (void)((index == I && (fn(std::get<I>(branches_)), true)) || ...);
    }(std::index_sequence_for<T...>{});
  }

  template <std::size_t I = 0>
  value_type collect(std::error_code failure, [[maybe_unused]] std::size_t winner) {
    if constexpr (Race) {
      if constexpr (I + 1 < size()) {
        if (winner != I) return collect<I + 1>(failure, winner);
      }
      return value_type(std::in_place_index<I>, value_of_branch(std::get<I>(branches_), failure));
    } else {
      return std::apply(
          [&](auto&... each) { return value_type(value_of_branch(each, failure)...); }, branches_);
    }
  }

 private:
  std::tuple<branch<T>...> branches_;
};

template <bool Race, class T>
class branch_vector {
 public:
  static constexpr bool stops_at_first = Race;
  using value_type = std::conditional_t<Race, selected<value_of<T>>, std::vector<value_of<T>>>;

  template <std::ranges::input_range Range>
  branch_vector(std::in_place_t, Range&& tasks) {
    if constexpr (std::ranges::sized_range<Range>) branches_.reserve(std::ranges::size(tasks));
    for (auto&& each : tasks) branches_.emplace_back(std::move(each));
    if (Race && branches_.empty()) throw_panic("goro: race needs at least one task");
  }

  [[nodiscard]] std::size_t size() const noexcept { return branches_.size(); }
  void at(std::size_t index, auto fn) { fn(branches_[index]); }

  value_type collect(std::error_code failure, [[maybe_unused]] std::size_t winner) {
    if constexpr (Race) {
      return {winner, value_of_branch(branches_[winner], failure)};
    } else {
      value_type values;
      values.reserve(size());
      for (branch<T>& each : branches_) values.push_back(value_of_branch(each, failure));
      return values;
    }
  }

 private:
  std::vector<branch<T>> branches_;
};

template <class Range>
concept range_of_tasks = std::ranges::input_range<accepted<Range>> &&
                         is_task<std::ranges::range_value_t<accepted<Range>>>;

template <bool Race, class Range>
auto run_range(Range&& tasks) {
  using T = typename std::ranges::range_value_t<accepted<Range>>::value_type;
  return run_in_parallel(branch_vector<Race, T>(std::in_place, accept(std::forward<Range>(tasks))));
}

}  // namespace detail

/// Gives a tuple of the tasks' values, with `std::monostate` for none.
///
/// The first exception cancels the rest and is rethrown. So does the first failed `result`, which
/// keeps its place in the tuple; a cancelled task then gives `std::errc::operation_canceled` if it
/// returns a `result`, and otherwise `all` throws that first error.
template <class... T>
  requires(sizeof...(T) > 0)
auto all(task<T>... tasks) {
  return detail::run_in_parallel(detail::branch_tuple<false, T...>(std::move(tasks)...));
}

/// The same for a range, whose tasks it moves from. Gives a vector.
template <detail::range_of_tasks Range>
auto all(Range&& tasks) {
  return detail::run_range<false>(std::forward<Range>(tasks));
}

/// Gives a variant with the value of the first task to end, or rethrows its exception. The others
/// are cancelled and joined, and their values dropped: use `select` where none may be lost.
template <class... T>
  requires(sizeof...(T) > 0)
auto race(task<T>... tasks) {
  return detail::run_in_parallel(detail::branch_tuple<true, T...>(std::move(tasks)...));
}

/// The same for a range. Gives a `selected`.
template <detail::range_of_tasks Range>
auto race(Range&& tasks) {
  return detail::run_range<true>(std::forward<Range>(tasks));
}

}  // namespace goro
