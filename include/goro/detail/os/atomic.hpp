// The atomics, barriers and futexes that the rest of the runtime is built on.
#pragma once

#include <goro/base/errors.hpp>
#include <goro/detail/os/clock.hpp>
#include <goro/detail/os/raw_sleep.hpp>

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace goro::detail {

using std::atomic;

inline constexpr auto relaxed = std::memory_order_relaxed;
inline constexpr auto acquire = std::memory_order_acquire;
inline constexpr auto release = std::memory_order_release;
inline constexpr auto acq_rel = std::memory_order_acq_rel;

inline constexpr std::size_t cache_line = 64;

/// A value with one writer at a time, which other threads may glance at. It orders nothing.
template <class T>
class hint {
 public:
  constexpr hint(T value = {}) noexcept : value_(value) {}

  operator T() const noexcept { return value_.load(relaxed); }
  hint& operator=(T value) noexcept {
    value_.store(value, relaxed);
    return *this;
  }
  void operator+=(T amount) noexcept { *this = *this + amount; }
  void operator-=(T amount) noexcept { *this = *this - amount; }

 private:
  atomic<T> value_;
};

/// A value with one writer at a time, each of whose stores publishes what was written before it.
template <class T>
class published {
 public:
  constexpr published(T value = {}) noexcept : value_(value) {}

  [[nodiscard]] T load() const noexcept { return value_.load(acquire); }
  operator T() const noexcept { return load(); }
  published& operator=(T value) noexcept {
    value_.store(value, release);
    return *this;
  }

 private:
  atomic<T> value_;
};

inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

/// A store-load fence in two unequal halves. The frequent side pays only `light_barrier`, and the
/// rare side's `heavy_barrier` makes the kernel run a full fence on every thread of the process.
inline void light_barrier() noexcept { std::atomic_signal_fence(std::memory_order_seq_cst); }

/// Orders plain loads. ThreadSanitizer has no model of it, so it is only for code hidden from that.
inline void load_barrier() noexcept {
#if defined(__x86_64__)
  light_barrier();
#else
  std::atomic_thread_fence(acquire);
#endif
}

inline void heavy_barrier() noexcept {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
    fatal("membarrier was refused after the runtime had started");
  }
}

inline void enable_heavy_barrier() {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0) {
    throw std::system_error(os_error(), "goro needs the membarrier system call");
  }
}

/// A one-place doorbell for one sleeper. It is safe in a signal handler, and its sleeper may
/// destroy it as soon as `wait` returns: the ringer's late futex call does not touch the memory.
class doorbell {
 public:
  void ring() noexcept {
    if (state_.exchange(rung) == sleeping) syscall(SYS_futex, &state_, wake_private, 1);
  }

  [[nodiscard]] bool is_rung() const noexcept { return state_.load(relaxed) == rung; }

  /// Takes the ring, or gives false at the deadline.
  bool wait(nanos deadline = never) noexcept {
    // Even `never` is passed on. A timed wait is not restarted after a signal, which lets a
    // sanitizer that is too old for `raw_sleep` run the handler.
    const timespec until = to_timespec(deadline);
    std::uint32_t expected = quiet;
    if (state_.compare_exchange_strong(expected, sleeping)) {
      while (state_.load() == sleeping) {
        const raw_sleep asleep;
        const long status =
            syscall(SYS_futex, &state_, wait_until_private, sleeping, &until, nullptr, ~0U);
        if (status != 0 && errno == ETIMEDOUT) break;
      }
    }
    return state_.exchange(quiet) == rung;
  }

 private:
  // <linux/futex.h> clashes with a liburing that was built against older kernel headers.
  static constexpr int wake_private = 128 | 1, wait_until_private = 128 | 9;
  static constexpr std::uint32_t quiet = 0, sleeping = 1, rung = 2;
  atomic<std::uint32_t> state_{quiet};
};

}  // namespace goro::detail
