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
  std::uint32_t depth = 0;  ///< See `frame::depth`.
};

struct frame {
  explicit frame(std::size_t granules) noexcept : link(2 * granules + 1) {}

  /// The address of its `call`. While it has none, it is odd and holds the frame's size.
  std::uintptr_t link;
  std::source_location where;  ///< The `co_await` at which it is suspended.

  /// Null if nobody wants the outcome.
  [[nodiscard]] call* caller() const noexcept { return link % 2 == 0 ? &linked_call() : nullptr; }
  [[nodiscard]] frame* parent() const noexcept {
    return link % 2 == 0 ? linked_call().parent : nullptr;
  }

  /// The granules in it and in the frames that it returns to, as counted against `max_stack`.
  [[nodiscard]] std::uint32_t depth() const noexcept {
    return link % 2 == 0 ? linked_call().depth : own_granules();
  }

  /// Before it has a caller.
  [[nodiscard]] std::uint32_t own_granules() const noexcept {
    return static_cast<std::uint32_t>(link / 2);
  }

  void return_to(call& outcome, frame* waiting) noexcept {
    outcome.depth = own_granules() + (waiting ? waiting->depth() : 0);
    outcome.parent = waiting;
    link = std::bit_cast<std::uintptr_t>(&outcome);
  }

  /// The length of the memory at `start`.
  [[nodiscard]] std::size_t size() const noexcept {
    return (depth() - (parent() ? parent()->depth() : 0)) * block_granule;
  }

#if GORO_GCC_12
  [[nodiscard]] void* start() noexcept { return word_at<void*>(this + 1); }
  void resume() { invoke(0); }
  void destroy() { invoke(1); }
#else
  [[nodiscard]] void* start() noexcept { return handle().address(); }
  void resume() { handle().resume(); }
  void destroy() { handle().destroy(); }
#endif

 private:
  [[nodiscard]] call& linked_call() const noexcept { return *std::bit_cast<call*>(link); }

  std::coroutine_handle<> handle() noexcept {
    return std::coroutine_handle<frame>::from_promise(*this);
  }

#if GORO_GCC_12
  template <class Word>
  static Word word_at(const void* place) noexcept {
    Word word = nullptr;
    std::memcpy(&word, place, sizeof word);
    return word;
  }

  // In a coroutine that has no local variable and awaits in a condition, GCC 12.2 puts temporaries
  // before the frame's header (GCC bug 106188). A handle then passes the wrong frame address to
  // the right function, and the body silently does not run. So the call is made by hand, with the
  // address from the coroutine's own handle, which that compiler keeps just after the promise.
  void invoke(std::size_t slot) {
    word_at<void (*)(void*)>(static_cast<void**>(handle().address()) + slot)(start());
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
