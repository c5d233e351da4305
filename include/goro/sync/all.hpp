// `all` and `race`: tasks in parallel, cancelled and joined as the children of a `scope` are.
// A single wait will do in place of a task. A `goexit` in one of the tasks ends the caller too,
// once the others have been joined, unless one of them had thrown.
#pragma once

#include <goro/sync/fork_join.hpp>
#include <goro/sync/select.hpp>

namespace goro {
namespace detail {

/// A branch's value. One that has none was cancelled because a sibling's result had `failure`.
template <class T>
value_of<T> value_of_branch(call_of<T>& ended, [[maybe_unused]] const std::error_code* failure) {
  if (ended.value) [[likely]]
    return std::move(*ended.value);
  if constexpr (is_result<T>) {
    return error_for(cancel_reason::cancelled);
  } else {
    throw_error(*failure);
  }
}

template <bool Race, class... T>
class branch_tuple {
 public:
  static constexpr bool stops_at_first = Race;
  using tasks = std::tuple<task<T>...>;
  using value_type =
      std::conditional_t<Race, std::variant<value_of<T>...>, std::tuple<value_of<T>...>>;

  explicit branch_tuple(tasks& given) : tasks_(given) {
    std::apply([](const task<T>&... each) { ((void)each.unstarted(), ...); }, given);
  }

  static constexpr std::size_t size() noexcept { return sizeof...(T); }

  template <std::size_t I = 0, class Fn>
  GORO_STEP void at(std::size_t index, Fn fn) {
    if constexpr (I + 1 < size()) {
      if (index != I) return at<I + 1>(index, fn);
    }
    fn(std::get<I>(tasks_), std::get<I>(outcomes_));
  }

  template <std::size_t I = 0>
  value_type collect(const std::error_code* failure, [[maybe_unused]] std::size_t winner) {
    if constexpr (Race) {
      if constexpr (I + 1 < size()) {
        if (winner != I) return collect<I + 1>(failure, winner);
      }
      return value_type(std::in_place_index<I>, value_of_branch(std::get<I>(outcomes_), failure));
    } else {
      return std::apply(
          [&](auto&... each) { return value_type(value_of_branch(each, failure)...); }, outcomes_);
    }
  }

 private:
  tasks& tasks_;
  std::tuple<call_of<T>...> outcomes_;
};

template <bool Race, class T>
class branch_vector {
 public:
  static constexpr bool stops_at_first = Race;
  using tasks = std::vector<task<T>>;
  using value_type = std::conditional_t<Race, selected<value_of<T>>, std::vector<value_of<T>>>;

  explicit branch_vector(tasks& given) : tasks_(given), outcomes_(given.size()) {
    for (const task<T>& each : given) (void)each.unstarted();
  }

  [[nodiscard]] std::size_t size() const noexcept { return outcomes_.size(); }
  void at(std::size_t index, auto fn) { fn(tasks_[index], outcomes_[index]); }

  value_type collect(const std::error_code* failure, [[maybe_unused]] std::size_t winner) {
    if constexpr (Race) {
      return {winner, value_of_branch(outcomes_[winner], failure)};
    } else {
      value_type values;
      values.reserve(size());
      for (call_of<T>& each : outcomes_) values.push_back(value_of_branch(each, failure));
      return values;
    }
  }

 private:
  tasks& tasks_;
  std::vector<call_of<T>> outcomes_;
};

template <bool Race, class... X>
auto run_each(X&&... work) {
  return parallel<branch_tuple<Race, await_result<std::decay_t<X>&>...>>(
      std::in_place, as_task(std::forward<X>(work))...);
}

template <class Range>
concept range_of_awaitables = std::ranges::input_range<accepted<Range>> &&
                              awaitable<std::ranges::range_value_t<accepted<Range>>&>;

template <bool Race, class Range>
auto run_range(Range&& work) {
  using T = await_result<std::ranges::range_value_t<Range>&>;
  std::vector<task<T>> tasks;
  if constexpr (std::ranges::sized_range<Range>) tasks.reserve(std::ranges::size(work));
  for (auto&& each : work) tasks.push_back(as_task(std::move(each)));
  if (Race && tasks.empty()) throw_panic("goro: race needs at least one task");
  return parallel<branch_vector<Race, T>>(std::in_place, std::move(tasks));
}

}  // namespace detail

/// Gives a tuple of the tasks' values, with `std::monostate` for none.
///
/// The first exception cancels the rest and is rethrown. So does the first failed `result`, which
/// keeps its place in the tuple; a cancelled task then gives `std::errc::operation_canceled` if it
/// returns a `result`, and otherwise `all` throws that first error.
template <class... X>
  requires(sizeof...(X) > 0 && (detail::awaitable<X> && ...))
auto all(X&&... work) {
  return detail::run_each<false>(std::forward<X>(work)...);
}

/// The same for a range, whose tasks it moves from. Gives a vector.
template <detail::range_of_awaitables Range>
auto all(Range&& work) {
  return detail::run_range<false>(detail::accept(std::forward<Range>(work)));
}

/// Gives a variant with the value of the first task to end, or rethrows its exception. The others
/// are cancelled and joined, and their values dropped: use `select` where none may be lost.
template <class... X>
  requires(sizeof...(X) > 0 && (detail::awaitable<X> && ...))
auto race(X&&... work) {
  return detail::run_each<true>(std::forward<X>(work)...);
}

/// The same for a range. Gives a `selected`.
template <detail::range_of_awaitables Range>
auto race(Range&& work) {
  return detail::run_range<true>(detail::accept(std::forward<Range>(work)));
}

}  // namespace goro
