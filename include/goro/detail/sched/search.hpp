// What a P does when it has nothing of its own to run: steal for a while, then sleep.
// idle_set.hpp says why no wake-up is lost.
#pragma once

#include <goro/detail/sched/wake.hpp>

namespace goro::detail {

class searcher {
 public:
  explicit searcher(scheduler& host, thread_state& thread) noexcept : host_(host), thread_(thread) {}

  /// Looks through the other Ps until it has a goroutine, `interrupted()` or its time is up.
  template <class Interrupted>
  goroutine* search(processor& p, Interrupted interrupted) noexcept {
    if (!searching_) {
      // More searchers than half the working Ps, or than the CPUs left over, only get in the way.
      const idle_set::counts counts = host_.idle.glance();
      const int others = counts.working() - 1;
      if (2 * counts.searching() >= std::min(others, host_.cpus)) return nullptr;
      host_.idle.begin_search();
      searching_ = true;
    }
    const bool one_pass = napped_ || host_.idle.glance().working() >= host_.cpus;
    for (const nanos give_up = now() + spin_time;;) {
      if (goroutine* const g = steal(p)) return g;
      if (one_pass || host_.idle.glance().working() == 0 || interrupted() || now() > give_up) {
        return nullptr;
      }
      spin_for(microsecond);
    }
  }

  /// Called before the P does anything but search or sleep.
  void stop_searching() noexcept {
    if (searching_) [[unlikely]] pass_on_search();
  }

  /// Sleeps until there may be something to do. Goroutines that I/O woke are added to `woken`.
  void sleep(processor& p, g_list& woken) noexcept {
    const bool quiet = napped_ && count_handovers() == handovers_seen_;
    const idle_set::duty duty = host_.idle.enter(p, std::exchange(searching_, false), !quiet);
    if (duty == idle_set::duty::last_look) heavy_barrier();

    nanos deadline = p.timers.earliest();
    if (duty == idle_set::duty::watch) {
      nap_ = napped_ ? std::min(2 * nap_, longest_nap) : first_nap;
      deadline = std::min(deadline, now() + nap_);
      handovers_seen_ = count_handovers();
    } else if (thread_.caches_overflowed) {
      pool::drain_caches(thread_);
    }
    if (!host_.paused.empty()) deadline = std::min<nanos>(deadline, p.overrun_until);

    const bool work_in_sight = !host_.global.empty() || host_.stopped.load() || sees_work(duty);
    if (!work_in_sight) doze(p, deadline, woken);

    searching_ = host_.idle.leave(p);
    if (work_in_sight && !std::exchange(searching_, true)) host_.idle.begin_search();
    napped_ = duty == idle_set::duty::watch && !work_in_sight && now() >= deadline;
    wake_monitor();
  }

  /// The sleep of a retired P, which nobody wakes for goroutines.
  void sleep_retired(processor& p, g_list& woken) noexcept {
    stop_searching();
    host_.idle.count_asleep();
    doze(p, p.timers.earliest(), woken);
    host_.idle.count_awake();
    wake_monitor();
  }

 private:
  static constexpr nanos spin_time = 30 * microsecond;
  static constexpr nanos first_nap = 50 * microsecond, longest_nap = 400 * microsecond;

  /// A hand-over that its own P has not got to in this long is worth moving to another core.
  static constexpr nanos stale_after = 1500;

  static void spin_for(nanos span) noexcept {
    for (const nanos until = now() + span; now() < until;) cpu_relax();
  }

  static void doze(processor& p, nanos deadline, g_list& woken) noexcept {
    p.asleep = true;
    p.io->wait(deadline, woken);
    p.checked_at = now();
    p.asleep = false;
  }

  void wake_monitor() noexcept {
    if (host_.monitor_parked.load() && host_.monitor_parked.exchange(false)) host_.monitor_bell.ring();
  }

  [[gnu::noinline]] void pass_on_search() noexcept {
    searching_ = napped_ = false;
    host_.idle.end_search();
    // Alone awake, it is the only P that can have work, and it announces its own.
    if (host_.idle.read().awake() > 1 || !thread_.proc->queue.empty() || !host_.global.empty() ||
        !thread_.proc->forks.empty() || !host_.paused.empty()) {
      wake_searcher(host_);
    }
  }

  /// One pass over the other Ps, from a random one: for surplus first, then for stale hand-overs.
  goroutine* steal(processor& p) noexcept {
    const auto all = host_.processors();
    const std::size_t start = thread_.random_below(all.size());
    const auto each_victim = [&](auto take) -> goroutine* {
      for (std::size_t step = 0; step < all.size(); ++step) {
        processor& victim = *all[(start + step) % all.size()];
        if (goroutine* const g = &victim == &p ? nullptr : take(victim)) return g;
      }
      return nullptr;
    };
    goroutine* const g = each_victim([&](processor& victim) { return p.queue.steal_from(victim.queue); });
    return g ? g : each_victim(steal_stale);
  }

  static goroutine* steal_stale(processor& victim) noexcept {
    const bool had_next = victim.queue.has_next();
    if (!had_next && victim.forks.empty()) return nullptr;
    const std::uint32_t handovers = victim.handovers, epoch = victim.forks.oldest_epoch();
    spin_for(stale_after);
    if (victim.forks.oldest_epoch() == epoch) {
      if (goroutine* const g = victim.forks.promote_oldest()) return g;
    }
    return had_next && victim.handovers == handovers ? victim.queue.take_next() : nullptr;
  }

  [[nodiscard]] bool sees_work(idle_set::duty duty) const noexcept {
    if (duty == idle_set::duty::none) return false;
    return std::ranges::any_of(host_.processors(), [&](const auto& other) {
      if (other->queue.size() > 0) return true;
      return duty == idle_set::duty::last_look && (other->queue.has_next() || !other->forks.empty());
    });
  }

  [[nodiscard]] std::uint32_t count_handovers() const noexcept {
    std::uint32_t total = 0;
    for (const auto& p : host_.processors()) total += p->handovers;
    return total;
  }

  scheduler& host_;
  thread_state& thread_;
  bool searching_ = false;
  bool napped_ = false;  ///< Its last sleep was a watcher's nap, and ran its course.
  nanos nap_ = first_nap;
  std::uint32_t handovers_seen_ = 0;
};

}  // namespace goro::detail
