// What a P does when it has nothing of its own to run: steal for a while, then sleep.
// idle_set.hpp says why no wake-up is lost.
//
// Stealing does not always pay. Goroutines that do little but talk to each other run faster on one
// core than on two. A P that has lost a third of its time to steals and to other cores' locks turns
// patient: it naps between looks, and steals only from a P that is crowded, or stood still all nap.
// That lasts twice as long each time that it happens again at once.
//
// A crowd is no reason to help a brisk P, whose goroutines each run for less time than it takes to
// move one. Nor is the global queue, which that P serves. Each nap tells afresh whether it is
// brisk.
#pragma once

#include <goro/detail/sched/wake.hpp>

namespace goro::detail {

class searcher {
 public:
  explicit searcher(scheduler& host, thread_state& thread) noexcept
      : host_(host), thread_(thread) {}

  /// Looks through the other Ps until it has a goroutine, `interrupted()` or its time is up.
  template <class Interrupted>
  goroutine* search(processor& p, Interrupted interrupted) noexcept {
    const nanos time = now();
    review(time);
    if (!searching_) {
      // More searchers than half the working Ps, or than the CPUs left over, only get in the way.
      const idle_set::counts counts = host_.idle.glance();
      const int others = counts.working() - 1;
      if (2 * counts.searching() >= std::min(others, host_.cpus)) return nullptr;
      host_.idle.begin_search();
      searching_ = true;
    }
    if (time < patient_until_) return steal_neglected(p);
    // A P that expects I/O watches for that, in a way that backs off if it holds the other side up.
    const bool one_pass =
        napped_ || io_replies_.expects_one() || host_.idle.glance().working() >= host_.cpus;
    for (const nanos give_up = time + spin_time;;) {
      if (goroutine* const g = steal(p)) return g;
      if (one_pass || host_.idle.glance().working() == 0 || interrupted() || now() > give_up) {
        return nullptr;
      }
      spin_for(microsecond);
    }
  }

  [[nodiscard]] bool leaves_global_queue() const noexcept { return saw_brisk_; }

  /// Called before the P does anything but search or sleep.
  void stop_searching() noexcept {
    if (searching_) [[unlikely]]
      pass_on_search();
  }

  /// Called when a search, or a sleep, has ended in work.
  void resume_work(nanos time) noexcept {
    if (busy_since_ == never) busy_since_ = time;
  }

  /// Sleeps until there may be something to do. Goroutines that I/O woke are added to `woken`.
  void sleep(processor& p, g_list& woken) noexcept {
    const nanos idle_since = now();
    saw_brisk_ = false;
    if (idle_since < patient_until_ && searching_ && host_.idle.glance().working() > 0) {
      return nap_patiently(p, woken);
    }
    if (await_other_thread(p) || await_reply(p, woken)) return;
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

    io_replies_.note_wait(woken.empty() ? never : p.checked_at - idle_since);
    thread_.replies.note_wait(host_.global.empty() ? never : p.checked_at - idle_since);
    searching_ = host_.idle.leave(p);
    if (work_in_sight && !std::exchange(searching_, true)) host_.idle.begin_search();
    napped_ = duty == idle_set::duty::watch && !work_in_sight && now() >= deadline;
    wake_monitor();
  }

  /// The sleep of a P that is retired or lent, which nobody wakes for goroutines.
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

  static constexpr nanos review_period = 100 * microsecond, first_patience = 4 * millisecond;
  static constexpr nanos longest_patience = 32 * millisecond;
  static constexpr nanos patient_nap = 150 * microsecond;  ///< Longer than a turn.
  static constexpr nanos steal_cost = 600;  ///< For both cores to trade a queue and a goroutine.
  static constexpr nanos brisk_turn = 150;
  static constexpr std::uint32_t crowd = 16;

  /// Ends a stretch of work, and now and then judges whether the last few were worth it.
  void review(nanos time) noexcept {
    if (busy_since_ != never) busy_ += time - std::exchange(busy_since_, never);
    if (std::max(busy_, 3 * thread_.friction) >= review_period) {
      const bool wasteful = 3 * std::exchange(thread_.friction, 0) > std::exchange(busy_, 0);
      const bool again = time - patient_until_ < first_patience;
      patience_ = again ? std::min(2 * patience_, longest_patience) : first_patience;
      patient_until_ = wasteful ? time + patience_ : 0;
    }
  }

  /// A P whose last sleep was cut short by I/O polls for a moment, if there is a CPU to spare.
  bool await_reply(processor& p, g_list& woken) noexcept {
    const bool spare = host_.procs > 1 && host_.cpus >= std::max(2, host_.idle.glance().awake());
    if (!spare || !io_replies_.is_due()) return false;
    return io_replies_.watch(
        [&] { return p.io->has_work() && p.io->poll(woken) && !woken.empty(); },
        [&] { return !host_.global.empty() || p.timers.earliest() <= now(); });
  }

  /// The same for a plain thread that has just been answered. The P counts as a searcher, so that
  /// the thread wakes no other.
  bool await_other_thread(const processor& p) noexcept {
    if (host_.idle.glance().awake() >= host_.cpus || !thread_.replies.is_due()) return false;
    if (!std::exchange(searching_, true)) host_.idle.begin_search();
    return thread_.replies.watch([&] { return !host_.global.empty(); },
                                 [&] { return p.io->has_work() || p.timers.earliest() <= now(); });
  }

  /// It stays a searcher, so that the others wake nobody for work that it will look at.
  void nap_patiently(processor& p, g_list& woken) noexcept {
    for (const auto& other : host_.processors()) {
      other->departures_seen = other->queue.departures();
      other->handovers_seen = std::uint32_t{other->handovers};
    }
    doze(p, std::min(p.timers.earliest(), now() + patient_nap), woken);
    watched_ = true;
    saw_brisk_ = std::ranges::any_of(
        host_.processors(), [&](const auto& other) { return is_brisk(*other, p.checked_at); });
  }

  /// After a nap. A ring also empties by overflowing, so the P must be passing checkpoints too.
  static bool is_brisk(const processor& other, nanos time) noexcept {
    const std::uint32_t turns = other.queue.departures() - other.departures_seen;
    return turns > patient_nap / brisk_turn && time - other.checked_at < patient_nap / 2 &&
           !other.lender;
  }

  goroutine* steal_neglected(processor& p) noexcept {
    if (!std::exchange(watched_, false)) return nullptr;
    return each_victim(p, [&](processor& victim) {
      const std::uint32_t queued = victim.queue.size();
      const bool crowded = queued > crowd && !is_brisk(victim, p.checked_at);
      if (crowded || (queued > 0 && victim.queue.departures() == victim.departures_seen)) {
        return p.queue.steal_from(victim.queue);
      }
      if (victim.handovers == victim.handovers_seen && victim.queue.has_next()) {
        return victim.queue.steal_next();
      }
      return victim.forks.promote_oldest();
    });
  }

  static void spin_for(nanos span) noexcept {
    for (const nanos until = now() + span; now() < until;) cpu_relax();
  }

  static void doze(processor& p, nanos deadline, g_list& woken) noexcept {
    const bool deep = deadline == never && p.io->is_idle() && woken.empty();  // See deadlock.hpp.
    if (deep) p.deep_sleep_edges = p.deep_sleep_edges + 1;
    p.asleep = true;
    p.io->wait(deadline, woken);
    if (deep) p.deep_sleep_edges = p.deep_sleep_edges + 1;
    p.checked_at = now();
    p.asleep = false;
  }

  void wake_monitor() noexcept {
    if (host_.monitor_parked.load() && host_.monitor_parked.exchange(false))
      host_.monitor_bell.ring();
  }

  [[gnu::noinline]] void pass_on_search() noexcept {
    searching_ = napped_ = saw_brisk_ = false;
    host_.idle.end_search();
    // Alone awake, it is the only P that can have work, and it announces its own.
    if (host_.idle.read().awake() > 1 || !thread_.proc->queue.empty() || !host_.global.empty() ||
        !thread_.proc->forks.empty() || !host_.paused.empty()) {
      wake_searcher(host_);
    }
  }

  /// One pass over the other Ps, from a random one.
  template <class Take>
  goroutine* each_victim(processor& p, Take take) noexcept {
    const auto all = host_.processors();
    const std::size_t start = thread_.random_below(all.size());
    for (std::size_t step = 0; step < all.size(); ++step) {
      processor& victim = *all[(start + step) % all.size()];
      if (goroutine* const g = &victim == &p ? nullptr : take(victim)) {
        p.steals += 1;
        thread_.friction += steal_cost;
        return g;
      }
    }
    return nullptr;
  }

  /// Surplus first, then stale hand-overs.
  goroutine* steal(processor& p) noexcept {
    const auto surplus = [&](processor& victim) { return p.queue.steal_from(victim.queue); };
    goroutine* const g = each_victim(p, surplus);
    return g ? g : each_victim(p, steal_stale);
  }

  static goroutine* steal_stale(processor& victim) noexcept {
    const bool had_next = victim.queue.has_next();
    if (!had_next && victim.forks.empty()) return nullptr;
    const std::uint32_t handovers = victim.handovers, epoch = victim.forks.oldest_epoch();
    spin_for(stale_after);
    if (victim.forks.oldest_epoch() == epoch) {
      if (goroutine* const g = victim.forks.promote_oldest()) return g;
    }
    return had_next && victim.handovers == handovers ? victim.queue.steal_next() : nullptr;
  }

  [[nodiscard]] bool sees_work(idle_set::duty duty) const noexcept {
    if (duty == idle_set::duty::none) return false;
    return std::ranges::any_of(host_.processors(), [&](const auto& other) {
      if (other->queue.size() > 0) return true;
      return duty == idle_set::duty::last_look &&
             (other->queue.has_next() || !other->forks.empty());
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

  nanos busy_since_ = never, busy_ = 0, patient_until_ = 0, patience_ = 0;
  reply_watch io_replies_;
  bool watched_ = false;    ///< A patient nap has passed since the other Ps were noted.
  bool saw_brisk_ = false;  ///< In that nap, and it has done nothing but search since.
};

}  // namespace goro::detail
