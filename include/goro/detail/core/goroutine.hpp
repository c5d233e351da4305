// G: a goroutine's record. With its chain of frames, it is all that a goroutine costs.
//
//   created ->
//   runnable -> running -> waiting   -> runnable
//                       -> runnable  (it yielded, or its turn ended)
//                       -> preempted -> running, on the same thread
//                       -> freed
//
// A running G's fields belong to its thread. A waiting G belongs to whoever claims it, and a
// runnable one to the queue that it is in. Only `claim` is ever touched by two threads at once.
#pragma once

#include <goro/detail/core/frame.hpp>

namespace goro::detail {

class cancel_scope;

class g_list;

/// The awaiter of the wait that a G is in. It lies in the G's top frame.
struct continuation {};

/// One thing that a G waits for, as a dump sees it.
struct wait_target {
  const char* what = nullptr;
  const void* object = nullptr;
  const goroutine* holder = nullptr;  ///< Who took the lock. It may have ended since.
  std::uint32_t references = 0;       ///< How many handles the channel has.
  std::uint32_t handle = 0;           ///< See `waiter::handle`.
  bool is_channel = false;
  bool destroyed = false;
};

using target_sink = void (*)(void* context, const wait_target& target);

/// What a G must do about its wait, off its frames, before its top frame resumes.
struct continuation_kind {
  /// Null if there is nothing left to do once the G has been woken.
  void (*run)(continuation& self) = nullptr;
  /// While the runtime is halted, has the G attempt its wait again, unless it has been woken.
  void (*rouse)(continuation& self, goroutine& g, g_list& woken) = nullptr;
  /// While the runtime is halted, gives each thing that the G waits for.
  void (*describe)(continuation& self, target_sink add, void* context) = nullptr;
  /// The same in a few words, which a debugger can read without calling anything.
  const char* waits_for = nullptr;
};

template <auto Run>
inline constexpr continuation_kind kind_of{Run};

enum class g_state : std::uint8_t { created, runnable, running, waiting, preempted };

/// The part of a scheduler that is needed to claim one of its goroutines.
struct g_owner {
  /// Once set, its goroutines are dead: they never run again, and their waiters are passed over.
  atomic<bool> stopped{false};
};

struct goroutine {
  enum class phase : std::uint8_t { start, finish, discard };

  /// Starts the goroutine's function, or passes its outcome on and frees the record, or frees
  /// one that will never start.
  void (*lifecycle)(goroutine& self, phase) noexcept = nullptr;
  g_owner* owner = nullptr;  ///< Null in a stand-in: see wake.hpp.
  frame* top = nullptr;      ///< Null before the start and after the end.
  const continuation_kind* pending = nullptr;
  cancel_scope* scope = nullptr;  ///< What can end its waits.

  goroutine* next = nullptr;  ///< In a `g_list`.
  union {
    goroutine* next_batch = nullptr;  ///< In the global queue, at the head of a batch.
    nanos waiting_since;              ///< Its P's last checkpoint before it parked.
  };

  std::int32_t awaiter_offset = 0;  ///< From `top`, while there is something `pending`.
  atomic<std::uint8_t> claim{0};    ///< See waiter.hpp.
  published<g_state> state = g_state::created;
  std::uint16_t tag = site_table::unknown;  ///< The number of its start site, and `timed`.

  /// Its wait for a P is being measured: see delays.hpp.
  static constexpr std::uint16_t timed = 0x8000;
  static std::uint16_t site_in(std::uint16_t bits) noexcept { return bits % timed; }

  void begin_waiting(nanos time) noexcept {
    waiting_since = time;
    state = g_state::waiting;
  }

  void set_pending(const continuation_kind& kind, continuation& rest) noexcept {
    pending = &kind;
    awaiter_offset = static_cast<std::int32_t>(reinterpret_cast<std::byte*>(&rest) -
                                               reinterpret_cast<std::byte*>(top));
  }

  [[nodiscard]] continuation& awaiter() const noexcept {
    return *reinterpret_cast<continuation*>(reinterpret_cast<std::byte*>(top) + awaiter_offset);
  }

  /// The frame's outcome will go to `caller`, which only a first frame can do without.
  void push(frame& callee, call* caller) noexcept {
    if (caller) callee.return_to(*caller, top);
    top = &callee;
  }

  void pop(const frame& finished) noexcept { top = finished.parent(); }
};

static_assert(sizeof(goroutine) == cache_line);

/// A FIFO of goroutines that one thread owns.
class g_list {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
  [[nodiscard]] goroutine* front() const noexcept { return first_; }
  [[nodiscard]] goroutine* back() const noexcept { return last_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void push(goroutine& g) noexcept {
    g.next = nullptr;
    (first_ ? last_->next : first_) = &g;
    last_ = &g;
    ++size_;
  }

  goroutine* pop() noexcept {
    goroutine* const g = first_;
    if (g) {
      first_ = g->next;
      --size_;
    }
    return g;
  }

 private:
  goroutine* first_ = nullptr;
  goroutine* last_ = nullptr;
  std::size_t size_ = 0;
};

/// Carries an exception from the runtime to the code that runs next on this thread: from a
/// continuation to its frame, or from a goroutine's first frame to its end.
GORO_SHARED inline thread_local std::exception_ptr the_exception_in_transit;

[[gnu::cold, gnu::noinline]] inline void send_current_exception() noexcept {
  the_exception_in_transit = std::current_exception();
  this_thread().exception_in_transit = true;
}

[[gnu::cold, gnu::noinline]] inline std::exception_ptr receive_exception() noexcept {
  this_thread().exception_in_transit = false;
  return std::exchange(the_exception_in_transit, nullptr);
}

/// Throws another goroutine's exception in the running task, if there is one.
[[noreturn, gnu::cold, gnu::noinline]] inline void rethrow_here(const std::exception_ptr& error) {
  const goroutine* const g = this_thread().living();
  rethrow_in(g ? g->top : nullptr, error);
}

}  // namespace goro::detail
