// One level of a goroutine's stack: the part of a task's promise that does not depend on its type.
#pragma once

#include <goro/base/result.hpp>
#include <goro/detail/core/pool.hpp>
#include <goro/detail/core/trail.hpp>

#include <coroutine>
#include <cstring>
#include <exception>
#include <source_location>

namespace goro::detail {

struct frame;

/// The caller's side of a task call. It is where the task goes back to and leaves its outcome, so
/// a finished frame has nothing left to hold and frees itself.
struct call {
  frame* parent = nullptr;  ///< Null under a goroutine's first frame.
  std::exception_ptr error;
};

struct frame {
  call* caller = nullptr;      ///< Null if nobody wants the outcome.
  std::source_location where;  ///< The `co_await` at which it is suspended.
  std::uint32_t granules = 0;  ///< Its size, as counted against `max_stack`.
  std::uint16_t shift = 0;     ///< See `invoke`.
  bool forking = false;  ///< It is inside `all` or `race`, whose scope has what runs in its place.

  [[nodiscard]] frame* parent() const noexcept { return caller ? caller->parent : nullptr; }

  /// The start of its memory, which is `granules` long.
  [[nodiscard]] const void* start() noexcept {
    return static_cast<std::byte*>(handle().address()) - shift;
  }

  /// Notes where the compiler put the frame. `self` is the handle that the coroutine passes out.
  void locate([[maybe_unused]] std::coroutine_handle<> self) noexcept {
#if GORO_GCC_12
    shift = static_cast<std::uint16_t>(header() - static_cast<std::byte*>(self.address()));
#endif
  }

#if GORO_GCC_12
  void resume() { invoke(0); }
  void destroy() { invoke(1); }
#else
  void resume() { handle().resume(); }
  void destroy() { handle().destroy(); }
#endif

 private:
  std::coroutine_handle<> handle() noexcept {
    return std::coroutine_handle<frame>::from_promise(*this);
  }

#if GORO_GCC_12
  std::byte* header() noexcept { return static_cast<std::byte*>(handle().address()); }

  // In a coroutine that has no local variable and awaits in a condition, GCC 12.2 puts temporaries
  // before the frame's header (GCC bug 106188). A handle then passes the wrong frame address to
  // the right function, and the body silently does not run. So the call is made by hand.
  void invoke(std::size_t slot) {
    void (*function)(void*) = nullptr;
    std::memcpy(&function, header() + slot * sizeof function, sizeof function);
    function(header() - shift);
  }
#endif
};

/// Throws what came out of a task at the `co_await` where `waiting` is, if there is such a frame.
[[noreturn, gnu::cold, gnu::noinline]] inline void rethrow_in(const frame* waiting,
                                                              std::exception_ptr error) {
  the_trails.note_rethrow(error, waiting, waiting ? waiting->where : std::source_location());
  std::rethrow_exception(std::move(error));
}

/// After the call, neither a value nor an error means that the task left by `goexit`.
template <class T>
struct call_of : call {
  std::optional<value_of<T>> value;

  T take() {
    if (error) [[unlikely]]
      rethrow_in(parent, std::exchange(error, nullptr));
    if constexpr (!std::is_void_v<T>) return std::move(*value);
  }
};

}  // namespace goro::detail
