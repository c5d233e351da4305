// `select`: waits until one of several cases can happen, and makes exactly that one happen.
//
// Among ready cases the choice is uniform. A case that loses has no effect: a losing send leaves
// its value untouched. Cases on nil channels never happen, and an empty select waits for ever.
#pragma once

#include <goro/sync/selectable.hpp>

#include <ranges>
#include <vector>

namespace goro {

/// Which case of a range happened, and its value.
template <class T>
struct selected {
  std::size_t index;
  T value;
};

namespace detail {

/// A case that is never ready. `choice` falls back on it.
class otherwise_case : public operation, public case_tag {
 public:
  constexpr otherwise_case() noexcept {}  // NOLINT(*-use-equals-default): not an aggregate

  template <class Fn>
  handled<otherwise_case, accepted<Fn>> then(Fn&& fn) const {
    return {*this, accept(std::forward<Fn>(fn))};
  }

  static spin_lock* lock() noexcept { return nullptr; }
  static bool ready() noexcept { return false; }
  static detail::outcome poll(g_list&) noexcept { return outcome::pending; }
  static void enlist() noexcept {}
  static void delist(g_list&) noexcept {}
};

template <class Op>
inline constexpr bool is_otherwise = std::is_base_of_v<otherwise_case, Op>;

template <class Op>
using case_value = value_of<decltype(std::declval<Op&>().result())>;

template <class Op>
case_value<Op> value_of_case(Op& op) {
  return call_for_value([&] { return op.result(); });
}

template <class Select>
class select_awaiter : public basic_awaiter<select_awaiter<Select>,
                                            decltype(std::declval<Select&>().cases())::timed> {
 public:
  explicit select_awaiter(Select& select) noexcept : select_(select) {
    cases().each([](auto& op, std::size_t) { op.outcome = outcome::pending; });
  }

  auto await_resume() {
    if (decided_.how >= outcome::cancelled) [[unlikely]]
      throw_outcome(decided_.how);
    return select_.result(decided_.index);
  }

  auto cases() const noexcept { return select_.cases(); }
  void decide(verdict decided) noexcept { decided_ = decided; }

  GORO_STEP bool attempt(thread_state& thread) noexcept {
    g_list woken;
    decided_ = choice(cases(), thread, woken).take_ready();
    if (!woken.empty()) [[unlikely]]
      ready_gathered(woken, thread);
    return decided_ || this->attempt_shared(thread);
  }

 private:
  Select& select_;
  union {
    verdict decided_;  ///< Unset until the first attempt.
  };
};

template <class... Ops>
class [[GORO_AWAITABLE]] fixed_select {
 public:
  using value_type = std::variant<case_value<Ops>...>;

  template <class... Given>
  explicit fixed_select(std::in_place_t, Given&&... given) : ops_(std::forward<Given>(given)...) {}

  select_awaiter<fixed_select> goro_awaiter() noexcept { return select_awaiter(*this); }

  auto cases() noexcept {
    using view = fixed_cases<true, (is_otherwise<Ops> || ...), Ops...>;
    return std::apply([](Ops&... ops) { return view(ops...); }, ops_);
  }

  template <std::size_t I = 0>
  value_type result(std::size_t index) {
    if constexpr (I + 1 < sizeof...(Ops)) {
      if (index != I) return result<I + 1>(index);
    }
    return value_type(std::in_place_index<I>, value_of_case(std::get<I>(ops_)));
  }

 private:
  std::tuple<Ops...> ops_;
};

template <class Op, bool Otherwise>
class range_cases {
 public:
  static constexpr bool timed = Op::timed, is_join = false, has_otherwise = Otherwise, few = false;
  static constexpr const char* waits_for = "a select";

  range_cases(std::span<Op> ops, std::span<case_slot> room) noexcept : ops_(ops), room_(room) {}

  [[nodiscard]] std::size_t size() const noexcept { return ops_.size(); }
  [[nodiscard]] std::size_t otherwise_index() const noexcept { return size(); }
  [[nodiscard]] std::span<case_slot> scratch() const noexcept { return room_.first(size()); }
  [[nodiscard]] std::span<case_slot> lock_scratch() const noexcept { return room_.last(size()); }

  void each(auto fn) const noexcept {
    for (std::size_t index = 0; index < size(); ++index) fn(ops_[index], index);
  }
  outcome at(std::size_t index, auto& fn) const noexcept { return fn(ops_[index]); }

 private:
  std::span<Op> ops_;
  std::span<case_slot> room_;
};

/// `Storage` is a span of the caller's cases, or a vector of its own.
template <class Storage, bool Otherwise>
class [[GORO_AWAITABLE]] range_select {
  using op_type = typename Storage::value_type;
  using winner = selected<case_value<op_type>>;

 public:
  explicit range_select(Storage ops) : ops_(std::move(ops)), room_(2 * ops_.size()) {}

  select_awaiter<range_select> goro_awaiter() noexcept { return select_awaiter(*this); }
  range_cases<op_type, Otherwise> cases() noexcept { return {ops_, room_}; }

  std::conditional_t<Otherwise, std::optional<winner>, winner> result(std::size_t index) {
    if constexpr (Otherwise) {
      if (index == ops_.size()) return std::nullopt;
    }
    return winner{index, value_of_case(ops_[index])};
  }

 private:
  Storage ops_;
  std::vector<case_slot> room_;
};

template <class Range>
concept range_of_cases = std::ranges::input_range<accepted<Range>> &&
                         is_case<std::ranges::range_value_t<accepted<Range>>>;

template <bool Otherwise, class Range>
auto select_from(Range&& cases) {
  using op_type = std::ranges::range_value_t<Range>;
  if constexpr (std::is_constructible_v<std::span<op_type>, Range>) {
    return range_select<std::span<op_type>, Otherwise>(cases);
  } else {
    std::vector<op_type> own;
    for (auto&& op : cases) own.push_back(std::move(op));
    return range_select<std::vector<op_type>, Otherwise>(std::move(own));
  }
}

}  // namespace detail

/// As the last case: happens if no other is ready, so that the select does not wait.
inline constexpr detail::otherwise_case otherwise;

/// Gives a `std::variant` with one alternative for each case, in order. An alternative is what the
/// case or its `then` handler gives, or `std::monostate`.
template <detail::is_case... Cases>
  requires(sizeof...(Cases) > 0)
auto select(Cases&&... cases) {
  constexpr std::array<bool, sizeof...(Cases)> fallback{
      detail::is_otherwise<std::remove_cvref_t<Cases>>...};
  static_assert(std::count(fallback.begin(), fallback.end() - 1, true) == 0,
                "goro::otherwise must be the last case");
  return detail::fixed_select<std::remove_cvref_t<Cases>...>(std::in_place,
                                                             std::forward<Cases>(cases)...);
}

/// Waits for ever, or until it is cancelled.
template <class None = detail::otherwise_case>  // So that only its callers compile it.
auto select() {
  return detail::select_from<false>(std::vector<None>());
}

/// Over a range of cases of one type, gives a `selected`. A span, or a named vector or array, is
/// used in place, and its receive cases can be used again.
template <detail::range_of_cases Range>
auto select(Range&& cases) {
  return detail::select_from<false>(detail::accept(std::forward<Range>(cases)));
}

/// The same without waiting: gives an empty `std::optional` if no case is ready.
template <detail::range_of_cases Range>
auto select(Range&& cases, const detail::otherwise_case&) {
  return detail::select_from<true>(detail::accept(std::forward<Range>(cases)));
}

}  // namespace goro
