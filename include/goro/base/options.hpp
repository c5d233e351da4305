#pragma once

#include <goro/base/config.hpp>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>

namespace goro {

/// What carries out I/O.
enum class backend : unsigned char { automatic, uring, epoll };

/// The most Ps that one runtime can have.
inline constexpr int max_procs = 1024;

/// How a runtime is set up: `goro::run({.procs = 4}, app)`.
struct options {
  /// How many goroutines may compute at once. 0 means `GORO_PROCS` if that is set, and otherwise
  /// the CPUs that the affinity mask and the cgroup quota allow.
  int procs = 0;

  /// `automatic` means `GORO_BACKEND` if that is set, and otherwise io_uring where the kernel
  /// allows it and epoll elsewhere.
  goro::backend backend = backend::automatic;

  /// The bytes of `task` frames that one goroutine may have. Past it a call throws
  /// `stack_overflow`.
  std::size_t max_stack = std::size_t{2} << 30;

  /// The most threads that run goroutines or `blocking` calls. At the limit, work waits for one.
  int max_threads = 10'000;

  /// How long a goroutine may compute without awaiting while others want its P.
  std::chrono::nanoseconds time_slice = std::chrono::milliseconds(2);

  /// The signal that pauses a goroutine past its slice. With 0 such a goroutine still loses its P,
  /// but computes on beside the others. Unset, it is SIGURG under `run` and 0 in a `runtime`.
  std::optional<int> preempt_signal = std::nullopt;

  /// The size of each P's submission queue. It bounds a batch, not the requests in flight.
  unsigned ring_entries = 256;

  /// Takes an exception that left a goroutine which nobody joins. Without it, the program aborts.
  std::function<void(std::exception_ptr)> on_panic = nullptr;

  /// Whether `run` throws `deadlock` when nothing can ever wake. A `runtime` never does.
  bool detect_deadlock = true;

  /// A signal, such as SIGQUIT, on which `dump()` is printed to standard error. The program goes
  /// on.
  int dump_signal = 0;
};

}  // namespace goro
