// Asking about, and adjusting, the runtime that the caller is in.
#pragma once

#include <goro/runtime/engine.hpp>

namespace goro {

/// The CPUs in this process's affinity mask.
inline int num_cpus() noexcept { return detail::affinity_cpus(); }

/// How many goroutines may compute at once. Outside a runtime, what a new one would have.
inline int procs() {
  const detail::scheduler* const host = detail::this_thread().sched;
  return host ? int{host->procs} : detail::default_procs();
}

/// Changes that number while the program runs, and gives the one before.
[[gnu::noinline]] inline int set_procs(int count) {
  detail::check_procs(count, "the argument of set_procs");
  return detail::resize(
      detail::current_scheduler("goro: set_procs outside a runtime: give goro::run options::procs"),
      count);
}

/// The goroutines that have started and not ended, the main one included. 0 outside a runtime.
inline std::size_t num_goroutines() noexcept {
  const detail::scheduler* const host = detail::this_thread().sched;
  return host ? host->count_goroutines() : 0;
}

/// `uring` or `epoll`.
inline backend current_backend() {
  return detail::current_scheduler("goro: current_backend outside a runtime: call goro::run first")
      .backend_in_use;
}

/// Why that one, in words.
inline std::string backend_reason() {
  detail::scheduler& host =
      detail::current_scheduler("goro: backend_reason outside a runtime: call goro::run first");
  const detail::runtime_section section;
  const std::lock_guard guard(host.hand_off_lock);
  return host.backend_reason;
}

}  // namespace goro
