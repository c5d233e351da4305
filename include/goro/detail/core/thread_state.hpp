// What the runtime keeps for each thread, M or not.
//
// An M holds its P on a lease, which the monitor can end while user code runs. The M pays no
// atomic read-modify-write for this:
//
//   M:        depth += 1          light_barrier   use the P only if lease <= nudged
//   monitor:  lease = contested   heavy_barrier   if depth == 0, swap contested for lost
//
// Either the monitor sees the M inside the runtime, or the M sees that the P is not its to use.
// Only the scheduler loop turns a lease back to `held`, with a swap that races the monitor's.
#pragma once

#include <goro/base/config.hpp>
#include <goro/detail/core/bias.hpp>
#include <goro/detail/core/reply_watch.hpp>

#include <array>
#include <cstdint>

namespace goro::detail {

struct goroutine;
struct machine;
struct processor;
struct scheduler;
class spin_lock;

enum class lease_state : std::uint8_t {
  held,
  nudged,     ///< Still held, but the monitor wants the M back in the scheduler loop.
  contested,  ///< The monitor is about to take the P.
  lost,
};

/// What the scheduler loop is to do once the running frame has suspended.
enum class step : std::uint8_t {
  resume,       ///< Run the top frame: a task was called, or has returned.
  park,         ///< The G waits in one queue. Release `held_lock`, or else a biased lock.
  park_shared,  ///< The G waits in several places, and its claim word decides.
  reschedule,   ///< Let the scheduler look around; the G goes on unless its turn is over.
  check_in,     ///< The same, for a G that has yet to run since it was picked. It goes on.
  yield,        ///< Put the G behind the others.
  exit,         ///< Destroy the G's frames.
  finish,       ///< The G has ended, and its record may be gone.
};

struct free_block {
  free_block* next;
};

/// The thread's free blocks of one size.
struct block_cache {
  free_block* first = nullptr;
  int room = 0;
};

inline constexpr std::size_t block_granule = 16;
inline constexpr std::size_t block_sizes = 128;
inline constexpr std::size_t block_classes =
    2 * block_sizes;  ///< Goroutine records have their own.

struct thread_state {
  // The monitor reads `depth` and writes `lease`. Everything else is the thread's own.
  atomic<unsigned> depth{0};
  atomic<lease_state> lease{lease_state::lost};

  step next = step::resume;
  std::uint8_t watching = 0;  ///< See observe.hpp.
  int budget = 0;             ///< Awaits left before the scheduler loop looks around.
  goroutine* current = nullptr;
  spin_lock* held_lock = nullptr;
  bias_slot* bias = the_bias_slots.data();
  nanos friction = 0;  ///< An estimate of the time lost to locks that other cores use.
  std::uintptr_t stack_floor =
      0;                      ///< Below this address, a task is not called on the native stack.
  processor* proc = nullptr;  ///< The P that the thread holds, or held last.
  scheduler* sched = nullptr;
  machine* self = nullptr;
  std::uint64_t random_state = 0;
  std::size_t last_frame_size = 0;  ///< From a frame's allocation to its promise.
  bool exception_in_transit = false;
  reply_watch replies;  ///< Between a plain thread and a P, on either side.

  bool caches_closed = false;
  bool caches_overflowed = false;
  unsigned arena = 0;  ///< One more than its index; 0 until the thread first uses the pool.
  std::array<block_cache, block_classes> caches{};

  void enter_runtime() noexcept {
    depth.store(depth.load(relaxed) + 1, relaxed);
    light_barrier();
  }

  /// The release pairs with the monitor's load of `depth`, and hands it the P's state.
  void leave_runtime() noexcept { depth.store(depth.load(relaxed) - 1, release); }

  /// The same two at the edge of a task, which runs at depth 0. With no load of it, one await need
  /// not wait for the stores of the last.
  void enter_from_task() noexcept {
    depth.store(1, relaxed);
    light_barrier();
  }
  void leave_for_task() noexcept { depth.store(0, release); }

  /// `current`, unless it has ended and only the destructors of what it owned are running.
  [[nodiscard]] goroutine* living() const noexcept {
    return next == step::finish ? nullptr : current;
  }

  /// The P that the thread may use until it leaves the runtime, if any.
  [[nodiscard]] processor* usable_processor() const noexcept {
    return lease.load(relaxed) <= lease_state::nudged ? proc : nullptr;
  }

  /// Counts one await, and says whether the G must first visit the scheduler loop.
  bool spend_budget() noexcept {
    return GORO_RARELY(--budget < 0) || GORO_RARELY(lease.load(relaxed) != lease_state::held);
  }

  /// Uniform in [0, bound), from a Weyl sequence put through one wide multiplication.
  std::size_t random_below(std::size_t bound) noexcept {
    __extension__ using wide = unsigned __int128;
    random_state += 0x9e3779b97f4a7c15;
    const wide product = wide{random_state} * (random_state ^ 0xd6e8feb86659fd93);
    const auto bits = static_cast<std::uint64_t>(product ^ (product >> 64));
    return static_cast<std::size_t>((wide{bits} * bound) >> 64);
  }
};

#define GORO_THREAD_STATE "goro_v" GORO_VERSION_STRING "_thread_state"
[[gnu::used]] GORO_SHARED inline constinit thread_local thread_state the_thread_state asm(
    GORO_THREAD_STATE);

// A goroutine changes threads at a suspension. Clang optimises a coroutine as one function and may
// keep a thread-local's address across that point, so it gets something that it cannot see through:
// the two instructions that find it in an executable, or else a call. GCC splits coroutines before
// it optimises them.
#if defined(__clang__) && defined(__x86_64__) && (defined(__PIE__) || !defined(__PIC__))
inline thread_state& this_thread() noexcept {
  thread_state* state = nullptr;
  asm volatile("{mov %%fs:0, %0; lea " GORO_THREAD_STATE
               "@tpoff(%0), %0"
               "|mov %0, fs:[0]; lea %0, [%0 + " GORO_THREAD_STATE "@tpoff]}"
               : "=r"(state));
  return *state;
}
#elif defined(__clang__)
[[gnu::noinline]] inline thread_state& this_thread() noexcept {
  thread_state* state = &the_thread_state;
  asm volatile("" : "+r"(state));
  return *state;
}
#else
inline thread_state& this_thread() noexcept { return the_thread_state; }
#endif
#undef GORO_THREAD_STATE

[[gnu::always_inline]] inline std::uintptr_t stack_address() noexcept {
  return reinterpret_cast<std::uintptr_t>(__builtin_dwarf_cfa());
}

/// While one lives, the thread keeps its P and is not paused. Spin locks are taken only inside one.
class runtime_section {
 public:
  explicit runtime_section(thread_state& thread = this_thread()) noexcept : thread_(thread) {
    thread_.enter_runtime();
  }
  runtime_section(const runtime_section&) = delete;
  runtime_section& operator=(const runtime_section&) = delete;
  ~runtime_section() { thread_.leave_runtime(); }

  [[nodiscard]] thread_state& thread() const noexcept { return thread_; }

 private:
  thread_state& thread_;
};

/// The same at the edge of a task, which is in no other.
class task_edge {
 public:
  explicit task_edge(thread_state& thread) noexcept : thread_(thread) { thread_.enter_from_task(); }
  task_edge(const task_edge&) = delete;
  task_edge& operator=(const task_edge&) = delete;
  ~task_edge() { thread_.leave_for_task(); }

 private:
  thread_state& thread_;
};

/// The reverse, for calling the program's code from inside the runtime, with no lock held.
class user_section {
 public:
  explicit user_section(thread_state& thread) noexcept
      : thread_(thread), depth_(thread.depth.exchange(0)) {}
  user_section(const user_section&) = delete;
  user_section& operator=(const user_section&) = delete;
  ~user_section() { thread_.depth.store(depth_); }

 private:
  thread_state& thread_;
  unsigned depth_;
};

}  // namespace goro::detail
