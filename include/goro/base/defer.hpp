#pragma once

#include <goro/base/config.hpp>

#include <concepts>
#include <utility>

namespace goro {

/// Calls a function when its block ends, however it ends: `goro::defer d{[&] { c.close(); }};`
/// The function cannot await. It may throw, unless an exception is already leaving the block.
template <std::invocable Fn>
class defer {
 public:
  [[nodiscard("give it a name, or it runs at once")]] explicit defer(Fn fn) : fn_(std::move(fn)) {}
  defer(const defer&) = delete;
  defer& operator=(const defer&) = delete;
  ~defer() noexcept(std::is_nothrow_invocable_v<Fn&>) { fn_(); }

 private:
  Fn fn_;
};

}  // namespace goro
