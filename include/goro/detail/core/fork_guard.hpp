// A forked child has a running runtime's memory and descriptors, but none of its threads, and any
// of its locks may be held. So goro refuses to work there, where it would otherwise hang.
#pragma once

#include <goro/detail/core/thread_state.hpp>

#include <pthread.h>

namespace goro::detail {

/// One lives as long as each runtime runs.
class fork_guard {
 public:
  fork_guard() {
    check();
    if (!shared_.watching.exchange(true)) pthread_atfork(nullptr, nullptr, in_child);
    shared_.runtimes.fetch_add(1);
  }
  fork_guard(const fork_guard&) = delete;
  fork_guard& operator=(const fork_guard&) = delete;
  ~fork_guard() { shared_.runtimes.fetch_sub(1); }

  /// Whether this process was forked from one in which a runtime was running.
  static bool tripped() noexcept { return shared_.tripped; }

  static void check() {
    if (tripped()) throw_panic(complaint);
  }
  static void check_or_abort() noexcept {
    if (tripped()) fatal(complaint + sizeof "goro:");
  }

 private:
  static constexpr const char* complaint =
      "goro: used in a child that was forked while a runtime was running: call exec, or fork "
      "before the runtime starts";

  /// A goroutine that forked loses its P, which sends its next await to the checks.
  static void in_child() noexcept {
    if (shared_.runtimes.load() > 0) shared_.tripped = true;
    this_thread().lease.store(lease_state::lost);
  }

  struct process_state {
    atomic<bool> watching;
    atomic<int> runtimes;
    hint<bool> tripped;
  };

  GORO_SHARED static inline constinit process_state shared_{};
};

}  // namespace goro::detail
