// `result<T>`: a value or the error that took its place, with the interface of `std::expected`.
#pragma once

#include <goro/base/errors.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

namespace goro {

template <class T = void>
class result;
class io_result;

namespace detail {

/// What stands for a `T` in a tuple, variant or optional, where `void` cannot.
template <class T>
using value_of = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
inline constexpr bool is_result = std::is_same_v<T, io_result>;
template <class T>
inline constexpr bool is_result<result<T>> = true;

template <class E>
concept error_like =
    std::same_as<E, std::error_code> || std::same_as<E, std::errc> || std::is_error_code_enum_v<E>;

template <error_like E>
std::error_code to_error_code(E error) noexcept {
  if constexpr (std::same_as<E, std::error_code>) {
    return error;
  } else {
    return make_error_code(error);
  }
}

/// Calls `fn`, and gives `std::monostate` in place of `void`.
template <class Fn, class... Args>
auto call_for_value(Fn&& fn, Args&&... args) {
  if constexpr (std::is_void_v<std::invoke_result_t<Fn, Args...>>) {
    std::forward<Fn>(fn)(std::forward<Args>(args)...);
    return std::monostate{};
  } else {
    return std::forward<Fn>(fn)(std::forward<Args>(args)...);
  }
}

}  // namespace detail

/// A `T` or a `std::error_code`. Reaching for a value that is not there, by `value()`, `*` or
/// `->`, throws the error as a `std::system_error`, or as `cancelled` if a context caused it.
template <class T>
class [[nodiscard("this may hold an error: test it, or call value() to throw it")]] result {
  using stored = detail::value_of<T>;
  static constexpr bool is_void = std::is_void_v<T>;

 public:
  using value_type = T;
  using error_type = std::error_code;

  result()
    requires std::default_initializable<stored>
      : value_(std::in_place) {}

  template <class U = stored>
    requires(!detail::error_like<std::remove_cvref_t<U>> &&
             !std::same_as<std::remove_cvref_t<U>, result> && std::convertible_to<U, stored> &&
             !(std::same_as<T, bool> && detail::is_result<std::remove_cvref_t<U>>))
  result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}

  template <class... Args>
  explicit result(std::in_place_t tag, Args&&... args) : value_(tag, std::forward<Args>(args)...) {}

  /// A failure. For `result<>` an empty code means success, so a plain `std::error_code` can be
  /// passed on as it is.
  template <detail::error_like E>
  result(E error) : error_(detail::to_error_code(error)) {
    if (error_) return;
    if constexpr (is_void) {
      value_.emplace();
    } else {
      detail::throw_panic(
          "goro::result made from an empty error code, so it has no value or error");
    }
  }

  [[nodiscard]] bool has_value() const noexcept { return value_.has_value(); }
  explicit operator bool() const noexcept { return has_value(); }

  /// Empty when there is a value.
  [[nodiscard]] std::error_code error() const noexcept { return error_; }
  [[nodiscard]] std::error_code error_or(std::error_code other) const noexcept {
    return has_value() ? other : error_;
  }

  decltype(auto) value() & { return checked(*this); }
  decltype(auto) value() const& { return checked(*this); }  // NOLINT(*-nodiscard): may only check
  /// By value, so that `for (x : f().value())` does not dangle.
  T value() && { return checked(std::move(*this)); }

  decltype(auto) operator*() & { return value(); }
  decltype(auto) operator*() const& { return value(); }
  T operator*() && { return std::move(*this).value(); }
  T* operator->() { return std::addressof(value()); }
  const T* operator->() const { return std::addressof(value()); }

  template <class U = stored>
  [[nodiscard]] T value_or(U&& other) const& {
    return value_.value_or(std::forward<U>(other));
  }
  template <class U = stored>
  [[nodiscard]] T value_or(U&& other) && {
    return std::move(value_).value_or(std::forward<U>(other));
  }

  template <class... Args>
  stored& emplace(Args&&... args) {
    *this = result(std::in_place, std::forward<Args>(args)...);
    return *value_;
  }

  /// `fn(value)`, which gives a `result`, or else this error.
  auto and_then(auto&& fn) const& { return chain(*this, fn); }
  auto and_then(auto&& fn) && { return chain(std::move(*this), fn); }

  /// A `result` of `fn(value)`, or else this error.
  auto transform(auto&& fn) const& { return chain(*this, lifted(fn)); }
  auto transform(auto&& fn) && { return chain(std::move(*this), lifted(fn)); }

  /// This value, or else `fn(error)`, which gives a `result`.
  result or_else(auto&& fn) const& { return has_value() ? *this : result(fn(error_)); }
  result or_else(auto&& fn) && { return has_value() ? std::move(*this) : result(fn(error_)); }

  /// This value, or else the error `fn(error)`.
  result transform_error(auto&& fn) const& { return or_else(fn); }
  result transform_error(auto&& fn) && { return std::move(*this).or_else(fn); }

  friend bool operator==(const result&, const result&) = default;

 private:
  template <class Self>
  static decltype(auto) checked(Self&& self) {
    if (!self.value_) detail::throw_error(self.error_);
    if constexpr (!is_void) return *std::forward<Self>(self).value_;
  }

  template <class Self, class Fn>
  static auto chain(Self&& self, Fn&& fn) {
    auto apply = [&] {
      if constexpr (is_void) {
        return fn();
      } else {
        return fn(*std::forward<Self>(self).value_);
      }
    };
    return self.value_ ? apply() : decltype(apply())(self.error_);
  }

  template <class Fn>
  static auto lifted(Fn& fn) {
    return [&fn]<class... V>(V&&... value) {
      return result<std::remove_cvref_t<std::invoke_result_t<Fn&, V...>>>(
          std::in_place, detail::call_for_value(fn, std::forward<V>(value)...));
    };
  }

  std::optional<stored> value_;
  std::error_code error_;
};

/// The outcome of a transfer that can fail part of the way: how far it got, and why it stopped.
class [[nodiscard("this may hold an error: test it, or call value() to throw it")]] io_result {
 public:
  io_result() = default;
  explicit io_result(std::size_t count, std::error_code error = {}) noexcept
      : count_(count), error_(error) {}
  io_result(std::error_code error) noexcept : error_(error) {}
  template <detail::error_like E>
  io_result(E error) noexcept : error_(detail::to_error_code(error)) {}

  [[nodiscard]] bool has_value() const noexcept { return !error_; }
  explicit operator bool() const noexcept { return has_value(); }

  /// The bytes transferred, even after a failure.
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] std::error_code error() const noexcept { return error_; }

  /// The count of a complete transfer. Throws as `result::value` does.
  std::size_t value() const {  // NOLINT(*-nodiscard): may only check
    if (error_) detail::throw_error(error_);
    return count_;
  }

 private:
  std::size_t count_ = 0;
  std::error_code error_;
};

}  // namespace goro
