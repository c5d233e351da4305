// The tasks that an exception has unwound, kept for a panic message once their frames are gone.
//
// An exception can change threads on its way, so trails are in a small table of the process, found
// by the exception's address. Two exceptions that collide there cost one of them its trail so far.
// Addresses are reused at once, so a trail goes on only in the very frame, and at the very
// `co_await`, into which its exception was rethrown.
#pragma once

#include <goro/detail/core/site.hpp>
#include <goro/detail/core/spin_lock.hpp>

#include <cxxabi.h>

#include <cstring>
#include <exception>

namespace goro::detail {

struct trail {
  static constexpr std::size_t most_kept = 24;

  std::source_location thrower;     ///< The function that it left first.
  std::source_location last_await;  ///< The latest at which that one had suspended, if any.
  std::array<std::source_location, most_kept> callers;  ///< Innermost first, then the outermost.
  std::size_t caller_count = 0;                         ///< Those not kept too.
};

class trail_table {
 public:
  /// The exception being handled is leaving `frame`, which runs `function`.
  void note_escape(const std::exception_ptr& error, const void* frame,
                   std::source_location last_await, std::source_location function) noexcept {
    entry& at = entry_for(error);
    const std::type_info* const type = abi::__cxa_current_exception_type();
    const spin_guard guard(at.lock);
    if (at.exception == address_of(error) && at.type == type && at.rethrown_in == frame &&
        at.rethrown_at == identity_of(last_await)) {
      at.path.callers[std::min(at.path.caller_count++, trail::most_kept - 1)] = last_await;
    } else {
      at.exception = address_of(error);
      at.type = type;
      at.path.thrower = function;
      at.path.last_await = last_await;
      at.path.caller_count = 0;
    }
    at.rethrown_in = nullptr;
  }

  void note_rethrow(const std::exception_ptr& error, const void* frame,
                    std::source_location await) noexcept {
    entry& at = entry_for(error);
    const spin_guard guard(at.lock);
    if (at.exception != address_of(error)) return;
    if (at.rethrown_in || !frame) at.exception = 0;
    at.rethrown_in = frame;
    at.rethrown_at = identity_of(await);
  }

  /// The trail of an exception that has left its goroutine, or an empty one.
  trail take(const std::exception_ptr& error) noexcept {
    entry& at = entry_for(error);
    const spin_guard guard(at.lock);
    if (at.exception != address_of(error) || at.rethrown_in) return {};
    at.exception = 0;
    return at.path;
  }

 private:
  static constexpr int bits = 6;

  struct entry {
    spin_lock lock;
    std::uintptr_t exception = 0;
    const std::type_info* type = nullptr;
    const void* rethrown_in = nullptr;
    std::uintptr_t rethrown_at = 0;
    trail path;
  };

  static std::uintptr_t address_of(const std::exception_ptr& error) noexcept {
    std::uintptr_t address = 0;
    static_assert(sizeof error == sizeof address);
    std::memcpy(&address, static_cast<const void*>(&error), sizeof address);
    return address;
  }

  entry& entry_for(const std::exception_ptr& error) noexcept {
    return entries_[scatter(address_of(error), bits)];
  }

  std::array<entry, 1U << bits> entries_{};
};

GORO_SHARED inline constinit trail_table the_trails;

}  // namespace goro::detail
