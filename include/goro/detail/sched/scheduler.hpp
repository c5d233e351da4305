// The state that one runtime's threads share.
//
// It outlives everything that can reach it: if goroutines or threads remain when the runtime stops,
// it is never freed. Its reactors are, so a thread that holds no P touches one only during a
// `visit`.
#pragma once

#include <goro/base/options.hpp>
#include <goro/detail/core/cancel.hpp>
#include <goro/detail/core/fork_guard.hpp>
#include <goro/detail/os/cpu_count.hpp>
#include <goro/detail/sched/blocking_pool.hpp>
#include <goro/detail/sched/delays.hpp>
#include <goro/detail/sched/global_queue.hpp>
#include <goro/detail/sched/machine.hpp>
#include <goro/detail/sched/processor.hpp>
#include <goro/detail/sched/referee.hpp>

#include <span>
#include <vector>

namespace goro::detail {

/// What the monitor consults once every P sleeps.
class idle_watch {
 public:
  /// Gives the time at which to ask again, if nothing has happened by then.
  virtual nanos on_idle(scheduler& host) noexcept = 0;

 protected:
  ~idle_watch() = default;
};

GORO_SHARED inline constinit atomic<std::uint32_t> the_runtime_count{0};

struct scheduler : g_owner, std::enable_shared_from_this<scheduler> {
  [[gnu::cold]] explicit scheduler(options chosen)
      : settings(std::move(chosen)),
        max_stack_granules(static_cast<std::uint32_t>(
            std::min<std::size_t>(settings.max_stack / block_granule, UINT32_MAX / 2))),
        slice(std::min(to_nanos(settings.time_slice), never / 1024)),
        preempt_signal(settings.preempt_signal.value_or(0)),
        threads(settings.max_threads) {}

  /// Every P there has been. Those from `procs` on are retired: they serve their timers and I/O,
  /// but run no goroutines.
  [[nodiscard]] std::span<const owned<processor>> processors() const noexcept {
    return {table.data(), created.load(acquire)};
  }

  /// Finishes are read first, and a start happens before its finish, so the count is never too low.
  [[nodiscard]] std::size_t count_goroutines() const noexcept {
    std::uint64_t count = -finished_outside.load(acquire);
    for (const auto& p : processors()) count -= p->finished.load(acquire);
    for (const auto& p : processors()) count += p->started;
    return count + started_outside.load(relaxed);
  }

  const options settings;
  hint<backend> backend_in_use;
  std::string backend_reason;  ///< Guarded by `hand_off_lock`.
  const std::uint32_t max_stack_granules;
  const nanos slice;
  const int preempt_signal;
  const std::uint32_t number = the_runtime_count.fetch_add(1, relaxed) + 1;
  const int cpus = affinity_cpus();
  hint<int> procs;
  atomic<std::size_t> created{0};  ///< Released once the P is in the table.
  std::array<owned<processor>, max_procs> table;

  alignas(cache_line) idle_set idle;
  alignas(cache_line) global_queue global;
  alignas(cache_line) machine_queue paused;

  // By threads that hold no P.
  alignas(cache_line) atomic<int> visitors{0};
  atomic<std::uint64_t> started_outside{0}, finished_outside{0};
  atomic<int> foreign_waits{0};  ///< Goroutines that wait for another library.

  // The monitor sets `monitor_parked` and then reads the idle counts; a waking P does the reverse.
  alignas(cache_line) atomic<bool> monitor_parked{false};
  doorbell monitor_bell;
  hint<nanos> monitor_able_at;  ///< When it last found no P stuck beyond its reach.
  atomic<int> overrunners{0};   ///< Ms whose G has outlasted a slice and not suspended since.
  atomic<doorbell*> when_no_goroutines{nullptr};
  atomic<idle_watch*> when_idle{nullptr};

  // For `stats`.
  alignas(cache_line) delay_sampler delays;
  atomic<std::uint64_t> preemptions{0};
  std::uint64_t hand_offs = 0;  ///< Guarded by `hand_off_lock`.

  // See census.hpp.
  alignas(cache_line) atomic<bool> halted{false};
  std::mutex halt_lock;
  cancel_scope ended_scope{nullptr};  ///< Once it is cancelled, every goroutine is put in it.

  hint<referee*> simulated_by;
  thread_allowance threads;
  blocking_pool blocking{threads};
  machine_queue spares;
  std::mutex hand_off_lock;  ///< Guards `machines`, taking a P from its M, and adding Ps.
  std::list<machine> machines;
};

/// Keeps the runtime's reactors alive, if it has not stopped. The visitor counts itself and then
/// reads `stopped`; stopping sets that and then waits for the count to be zero.
class visit {
 public:
  explicit visit(scheduler& host) noexcept : host_(host) {
    fork_guard::check_or_abort();
    host_.visitors.fetch_add(1);
  }
  visit(const visit&) = delete;
  visit& operator=(const visit&) = delete;
  ~visit() { host_.visitors.fetch_sub(1); }

  explicit operator bool() const noexcept { return !host_.stopped.load(); }

 private:
  scheduler& host_;
};

/// The runtime of the running goroutine.
inline scheduler& current_scheduler(const char* complaint, thread_state& thread = this_thread()) {
  if (!thread.sched) [[unlikely]]
    throw_panic(complaint);
  return *thread.sched;
}

/// For the calling thread's simulation, if it is in one.
inline referee* current_referee() noexcept {
  const scheduler* const host = is_simulating() ? this_thread().sched : nullptr;
  return host ? static_cast<referee*>(host->simulated_by) : nullptr;
}

/// For a bug in the program, found where nothing can be thrown. It returns only in a simulation,
/// which then fails before any other goroutine has run.
[[gnu::cold, gnu::noinline]] inline void report_bug(const char* message) noexcept {
  referee* const simulation = current_referee();
  if (!simulation) fatal(message);
  simulation->note_bug(message);
}

inline void count_start(scheduler& host, processor* p) noexcept {
  if (p) {
    p->started += 1;
  } else {
    host.started_outside.fetch_add(1, relaxed);
  }
}

/// The releases pair with `count_goroutines`.
inline void count_finish(thread_state& thread = this_thread()) noexcept {
  const runtime_section section(thread);
  if (processor* const p = thread.usable_processor()) {
    p->finished.store(p->finished.load(relaxed) + 1, release);
  } else {
    thread.sched->finished_outside.fetch_add(1, release);
  }
}

}  // namespace goro::detail
