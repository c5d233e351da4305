// `task<T>`: a function that can wait. Calling one with `co_await` is a call on the goroutine's
// own stack, which is the chain of its tasks' frames.
#pragma once

#include <goro/detail/wait/foreign.hpp>

namespace goro {

template <class T = void>
class task;

namespace detail {

template <class T>
inline constexpr bool is_task = false;
template <class T>
inline constexpr bool is_task<task<T>> = true;

/// What a function that returns `R` gives once it has run.
template <class R>
struct outcome_of : std::type_identity<std::remove_cvref_t<R>> {};
template <class T>
struct outcome_of<task<T>> : std::type_identity<T> {};

template <class Fn, class... Args>
using gives = typename outcome_of<std::invoke_result_t<Fn, Args...>>::type;

template <class X>
concept has_own_awaiter = requires(X&& given) { std::forward<X>(given).goro_awaiter(); };

/// Turns what follows a `co_await` into its awaiter.
template <class Awaitable>
auto make_awaiter(Awaitable&& awaitable) {
  if constexpr (is_operation<Awaitable>) {
    return operation_awaiter<std::remove_reference_t<Awaitable>>(awaitable);
  } else if constexpr (has_own_awaiter<Awaitable>) {
    return std::forward<Awaitable>(awaitable).goro_awaiter();
  } else {
    return foreign_awaiter<Awaitable>(std::forward<Awaitable>(awaitable));
  }
}

template <class Awaitable>
concept awaitable =
    is_operation<Awaitable> || has_own_awaiter<Awaitable> || foreign_awaitable<Awaitable>;

template <awaitable Awaitable>
using await_result = decltype(make_awaiter(std::declval<Awaitable>()).await_resume());

inline void check_stack(const goroutine& g, const thread_state& thread, std::uint32_t more) {
  if (g.top->depth() + more > thread.sched->max_stack_granules) [[unlikely]] {
    throw_panic<stack_overflow>("goro: stack overflow: a goroutine outgrew options::max_stack");
  }
}

/// Runs the frame that `caller` has just entered, if there is room on the native stack. True if it
/// has returned. If not, the caller suspends too, and the scheduler loop takes over.
inline bool run_entered(goroutine& g, const frame* caller, thread_state& thread) noexcept {
  if (stack_address() < thread.stack_floor || thread.spend_budget()) [[unlikely]]
    return false;
  g.top->resume();
  return g.top == caller;
}

template <class T>
class call_awaiter : call_of<T> {
 public:
  explicit call_awaiter(task<T>& callee) noexcept : callee_(callee) {}

  static bool await_ready() noexcept { return false; }

  GORO_FLATTEN bool await_suspend(std::coroutine_handle<>,
                                  std::source_location where = std::source_location::current()) {
    thread_state& thread = this_thread();
    goroutine& g = *thread.current;
    frame& callee = callee_.unstarted();
    frame* const caller = g.top;
    check_stack(g, thread, callee.own_granules());
    g.push(callee, this);
    callee_.release();
    caller->where = where;
    return !run_entered(g, caller, thread);
  }

  T await_resume() { return this->take(); }

 private:
  task<T>& callee_;
};

/// The pool aligns a block as its size is aligned, up to 64. GCC pads a frame to the alignment of
/// its locals, and Clang does not.
constexpr std::size_t padded(std::size_t frame_size) noexcept {
#if defined(__clang__)
  return (frame_size + cache_line - 1) & ~(cache_line - 1);
#else
  return frame_size;
#endif
}

class promise_base : public frame {
 public:
  // NOLINTNEXTLINE(misc-new-delete-overloads): its partner is the sized delete
  GORO_FLATTEN static void* operator new(std::size_t size) {
    thread_state& thread = this_thread();
    thread.last_frame_size = padded(size);
    return pool::allocate(padded(size), thread);
  }
  GORO_FLATTEN static void operator delete(void* block, std::size_t size) noexcept {
    pool::deallocate(block, padded(size));
  }

  promise_base() noexcept : frame(pool::class_of(this_thread().last_frame_size) + 1) {}

  struct lazy_start : std::suspend_always {
#if defined(__PIC__) && !defined(__PIE__)
    /// Only code for a shared library pays for this check.
    static void await_resume() noexcept {
      if (this_thread().current) [[likely]]
        return;
      fatal(
          "a shared library has a copy of goro to itself: link the program with -rdynamic, and "
          "build both with one version of goro");
    }
#endif
  };
  static lazy_start initial_suspend() noexcept { return {}; }

  /// The outcome is already with the caller, so the frame frees itself.
  std::suspend_never final_suspend() noexcept {
    this_thread().current->pop(*this);
    return {};
  }

  [[gnu::cold, gnu::noinline]] void unhandled_exception(
      std::source_location function = std::source_location::current()) const noexcept {
    the_trails.note_escape(std::current_exception(), static_cast<const frame*>(this), where,
                           function);
    if (call* const to = caller()) {
      to->error = std::current_exception();
    } else {
      send_current_exception();
    }
  }

  template <awaitable Awaitable>
  static auto await_transform(Awaitable&& awaited) {
    return make_awaiter(std::forward<Awaitable>(awaited));
  }
};

template <class T>
class promise : public promise_base {
 public:
  task<T> get_return_object() noexcept {
    static_assert(sizeof(promise) == sizeof(frame), "frame::start looks just past the frame");
    return task<T>(*this);
  }

  template <std::convertible_to<T> U = T>
  void return_value(U&& value) {
    if (call* const to = caller())
      static_cast<call_of<T>*>(to)->value.emplace(std::forward<U>(value));
  }
};

template <>
class promise<void> : public promise_base {
 public:
  task<> get_return_object() noexcept;

  void return_void() const noexcept {
    if (call* const to = caller()) static_cast<call_of<void>*>(to)->value.emplace();
  }
};

}  // namespace detail

/// A call that has not started. `co_await` runs it to its end, and gives its value or rethrows its
/// exception. Arguments that it takes by reference must live until then. Dropped unawaited, it
/// never runs.
template <class T>
class [[GORO_AWAITABLE]] task {
  static_assert(!std::is_reference_v<T>, "a task cannot give a reference: return a pointer");

 public:
  using promise_type = detail::promise<T>;
  using value_type = T;

  task(task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {
    // Or two tasks are moved with one wide load, which stalls behind the stores that made them.
    asm("" : "+r"(frame_));
  }
  task& operator=(task other) noexcept {
    std::swap(frame_, other.frame_);
    return *this;
  }
  ~task() {
    if (frame_) [[unlikely]]
      frame_->destroy();
  }

  // The rest is for the runtime.

  explicit task(detail::frame& fresh) noexcept : frame_(&fresh) {}

  detail::call_awaiter<T> goro_awaiter() noexcept { return detail::call_awaiter<T>(*this); }

  [[nodiscard]] detail::frame& unstarted() const {
    if (!frame_) [[unlikely]] {
      detail::throw_panic("goro: a task was awaited twice, or after it was moved from");
    }
    return *frame_;
  }

  /// Gives the frame up to a goroutine.
  detail::frame& release() noexcept { return *std::exchange(frame_, nullptr); }

 private:
  detail::frame* frame_;
};

namespace detail {

inline task<> promise<void>::get_return_object() noexcept { return task<>(*this); }

template <class X>
task<await_result<X&>> await_in_frame(X awaited) {
  co_return co_await awaited;
}

/// A task as it is, and anything else inside one.
template <class X>
decltype(auto) as_task(X&& awaited) {
  if constexpr (is_task<std::decay_t<X>>) {
    return std::forward<X>(awaited);
  } else {
    return await_in_frame<std::decay_t<X>>(std::forward<X>(awaited));
  }
}

}  // namespace detail

}  // namespace goro
