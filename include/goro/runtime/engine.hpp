// Starting, resizing and stopping a scheduler's Ps and threads.
//
// The thread that does this is never an M. Stopping does not wait for goroutines: they are marked
// dead and never resume, and one that is in mid-computation keeps its thread until its next wait.
#pragma once

#include <goro/base/defer.hpp>
#include <goro/detail/reactor/epoll.hpp>
#include <goro/detail/reactor/uring.hpp>
#include <goro/detail/sched/census.hpp>
#include <goro/runtime/dump.hpp>
#include <goro/runtime/settings.hpp>
#include <goro/runtime/trace.hpp>

#include <sys/resource.h>

namespace goro::detail {

/// Once a process has threads, each doubling of its descriptor table stalls a thread for
/// milliseconds. So the table is grown in one step, if possible before there are any.
inline void grow_descriptor_table() noexcept {
  constexpr rlim_t wanted = 16384;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const unique_fd any(eventfd(0, EFD_CLOEXEC));
  const unique_fd high(fcntl(any.get(), F_DUPFD_CLOEXEC, std::min(limit.rlim_cur, wanted) - 1));
}

/// A P can have either backend, so a ring that is refused late costs only that P its ring.
[[gnu::cold]] inline owned<reactor> make_reactor(scheduler& host) {
  if (host.backend_in_use == backend::uring) {
    try {
      return owned<reactor>(new uring_reactor(host.settings.ring_entries));
    } catch (const std::system_error& refusal) {
      if (host.settings.backend == backend::uring) throw;
      host.backend_in_use = backend::epoll;
      host.backend_reason.clear();
      append(host.backend_reason, "io_uring is not available: %s", refusal.what());
    }
  }
  return owned<reactor>(new epoll_reactor);
}

/// Sets the number of Ps, or as near as there are threads for. Gives the number before.
[[gnu::cold]] inline int resize(scheduler& host, int procs) {
  const runtime_section section;
  const std::lock_guard guard(host.hand_off_lock);
  const int before = host.procs;
  const visit running(host);
  if (!running || host.simulated_by) return before;
  const defer publish([&] {
    host.procs = std::min(procs, static_cast<int>(host.processors().size()));
    if (before == 0) return;
    for (const auto& p : host.processors()) p->io->notify();
  });
  for (std::size_t index = host.processors().size(); std::cmp_less(index, procs); ++index) {
    owned<processor> fresh(new processor(static_cast<int>(index), make_reactor(host)));
    machine* const m = find_spare(host);
    if (!m) break;
    host.table[index] = std::move(fresh);
    host.created.store(index + 1, release);
    host.procs = static_cast<int>(index) + 1;
    host.idle.count_awake();
    m->give(host.table[index].get());
  }
  return before;
}

/// Keeps for good, and within a leak checker's sight, the schedulers that something may still use.
struct grave {
  std::shared_ptr<scheduler> host;
  grave* older = nullptr;
};
GORO_SHARED inline constinit atomic<grave*> the_newest_grave{nullptr};

[[gnu::noinline]] inline owned<grave> make_scheduler(options settings) {
  return owned<grave>(new grave{std::make_shared<scheduler>(std::move(settings))});
}

/// The first step of any ending. After it, no thread from outside queues anything.
inline void mark_stopped(scheduler& host) noexcept {
  host.stopped.store(true);
  for (backoff wait; host.visitors.load() != 0;) wait.pause();
}

/// The last step, once the Ps are closed. It takes `remains` if anything can still reach the
/// scheduler, and otherwise frees the calls that its timers would have started.
[[gnu::cold]] inline void wind_down(owned<grave>& remains, bool threads_ended) noexcept {
  scheduler& host = *remains->host;
  for (const auto& p : host.processors()) p->io.reset();
  if (!threads_ended || host.count_goroutines() > 0) {
    grave* const kept = remains.release();
    kept->older = the_newest_grave.exchange(kept);
    return;
  }
  g_list unstarted;
  for (const auto& p : host.processors()) p->timers.clear(unstarted);
  host.started_outside.fetch_sub(unstarted.size(), relaxed);  // Firing counted them.
  while (goroutine* const g = unstarted.pop()) g->lifecycle(*g, goroutine::phase::discard);
}

/// A template whose constructor and destructor are not inline, so that the scheduler is compiled
/// only by a file that starts one, or only by <goro/separate_runtime.hpp>.
GORO_ON_DEMAND
class basic_engine {
 public:
  [[gnu::noinline]] explicit basic_engine(options chosen);
  basic_engine(const basic_engine&) = delete;
  basic_engine& operator=(const basic_engine&) = delete;
  [[gnu::noinline]] ~basic_engine();

  [[nodiscard]] scheduler& host() const noexcept { return host_; }

  /// Has the destructor wait until then for threads that run the program's code, unless they run
  /// goroutines.
  void be_patient_until(nanos time) noexcept {
    if (host_.count_goroutines() == 0) patient_until_ = time;
  }

 private:
  /// How long a running goroutine has to reach a wait, so that its thread can be joined.
  static constexpr nanos grace = 10 * millisecond;

  [[gnu::cold]] void start() {
    if (is_simulating()) throw_panic("goro: a real runtime cannot be started in a simulation");
    enable_heavy_barrier();
    grow_descriptor_table();
    trace_if_asked();
    the_last_words.store(dump_before_abort);
    if (host_.settings.dump_signal != 0) dumper_.emplace(host_, host_.settings.dump_signal);
    if (host_.preempt_signal != 0) preemption::install(host_.preempt_signal);
    const bool epoll = host_.settings.backend == backend::epoll;
    host_.backend_in_use = epoll ? backend::epoll : backend::uring;
    host_.backend_reason = epoll ? "epoll was asked for" : "io_uring is available";
    try {
      resize(host_, host_.settings.procs);
      if (host_.procs == 0) throw_no_thread();
      monitor_ = start_thread([&host = host_] { monitor::main(host); });
      listing_.emplace(host_);
    } catch (...) {
      stop();
      throw;
    }
  }

  void trace_if_asked() {
    std::string path = environment("GORO_TRACE");
    if (path.empty() || the_recorder.is_on()) return;
    try {
      trace_.emplace(std::move(path));
    } catch (const panic&) {  // NOLINT(bugprone-empty-catch): another runtime has just begun it
    }
  }

  void stop() noexcept {
    listing_.reset();
    dumper_.reset();
    mark_stopped(host_);
    // They may hold locks that the steps below need.
    while (machine* const m = host_.paused.take_oldest()) m->give(nullptr);
    for (const auto& p : host_.processors()) p->io->notify();
    host_.monitor_bell.ring();
    if (monitor_.joinable()) monitor_.join();
    while (machine* const m = host_.paused.take_oldest()) m->give(nullptr);

    const nanos give_up = std::max(now() + grace, patient_until_);
    close_processors(give_up);
    const bool machines_ended = end_machines(give_up);
    wind_down(remains_, host_.blocking.stop() && machines_ended);
  }

  /// Each P's holder drains its reactor. One that does not get to it in time has its P taken.
  [[gnu::cold]] void close_processors(nanos give_up) noexcept {
    for (backoff wait;; wait.pause()) {
      bool all_closed = true;
      for (const auto& p : host_.processors()) {
        if (p->closed.load(acquire)) continue;
        all_closed = false;
        if (processor* const taken = press(*p, now() > give_up)) close_processor(*taken);
      }
      if (all_closed) return;
    }
  }

  processor* press(const processor& p, bool by_force) noexcept {
    const std::lock_guard guard(host_.hand_off_lock);
    machine* const m = p.holder.load(acquire);
    if (!m) return nullptr;
    nudge(*m);
    return by_force ? seize(*m) : nullptr;
  }

  /// Joins the Ms, and lets go of those whose goroutine is still running. False if there were any.
  [[gnu::cold]] bool end_machines(nanos give_up) noexcept {
    std::list<machine> ending;
    for (backoff wait;; wait.pause()) {
      const std::lock_guard guard(host_.hand_off_lock);
      while (machine* const m = host_.spares.take_oldest()) {
        m->give(nullptr);
        ending.splice(ending.end(), host_.machines, m->place);
      }
      const auto beyond_hope = [&](const machine& m) {
        return m.displaced.load() && now() > give_up;
      };
      if (!std::all_of(host_.machines.begin(), host_.machines.end(), beyond_hope)) continue;
      for (machine& m : host_.machines) {
        m.abandoned = true;
        m.thread.detach();
      }
      break;
    }
    for (machine& m : ending) m.thread.join();
    return host_.machines.empty();
  }

  fork_guard running_;
  nanos patient_until_ = 0;
  owned<grave> remains_;
  scheduler& host_;
  std::thread monitor_;
  std::optional<trace> trace_;
  std::optional<listed_runtime> listing_;
  std::optional<signal_dumper> dumper_;
};

template <class Unused>
basic_engine<Unused>::basic_engine(options chosen)
    : remains_(make_scheduler(complete(std::move(chosen)))), host_(*remains_->host) {
  start();
}

template <class Unused>
basic_engine<Unused>::~basic_engine() {
  stop();
}

#if defined(GORO_SEPARATE_RUNTIME)
extern template class basic_engine<>;
#endif

using engine = basic_engine<>;

}  // namespace goro::detail
