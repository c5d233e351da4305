// GCC 12 destroys an aggregate or a lambda twice if it is written inside a `co_await` expression.
// goro's awaited calls cannot tell such a temporary from `std::move(named)`, so on that compiler
// they refuse both when the type owns something. See docs/compilers.md.
#pragma once

#include <goro/base/config.hpp>

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

namespace goro {

/// `std::move` for a named object, in a form that every compiler's awaited calls accept:
/// `co_await c.send(goro::moved(job))`.
template <class T>
class moved {
 public:
  explicit moved(T& named GORO_BORROWED) noexcept : named_(std::addressof(named)) {}
  [[nodiscard]] T&& get() const noexcept { return std::move(*named_); }

 private:
  T* named_;
};

namespace detail {

template <class T>
constexpr bool is_closure() noexcept {
  return !std::is_move_assignable_v<T> &&
         std::string_view(__PRETTY_FUNCTION__).find("<lambda(") != std::string_view::npos;
}

/// `T` is as a forwarding reference deduces it, so an lvalue is never at risk.
template <class T>
constexpr bool at_risk_in_co_await() noexcept {
  if constexpr (GORO_GCC_12 && std::is_class_v<T>) {
    return !std::is_trivially_destructible_v<T> && (std::is_aggregate_v<T> || is_closure<T>());
  } else {
    return false;
  }
}

template <class T>
constexpr void refuse_if_at_risk() noexcept {
  static_assert(!at_risk_in_co_await<T>(),
                "GCC 12 destroys an owning lambda or aggregate twice when it is written inside a "
                "co_await expression. Name it on the line before and pass goro::moved(name), or "
                "send with c.emplace(args...)");
}

template <class T>
inline constexpr bool is_moved = false;
template <class T>
inline constexpr bool is_moved<moved<T>> = true;

/// Forwards an argument of an awaited call, seeing through `moved`.
template <class T>
constexpr decltype(auto) accept(T&& argument) noexcept {
  if constexpr (is_moved<std::remove_cvref_t<T>>) {
    return argument.get();
  } else {
    refuse_if_at_risk<T>();
    return std::forward<T>(argument);
  }
}

template <class T>
struct accepted_type : std::type_identity<T> {};
template <class T>
struct accepted_type<moved<T>> : std::type_identity<T> {};

/// The type in which such an argument is kept.
template <class T>
using accepted = typename accepted_type<std::decay_t<T>>::type;

}  // namespace detail
}  // namespace goro
