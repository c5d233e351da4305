// The monitor: a thread that takes the P from an M that is blocked or past its slice.
//
// It looks at each P about once a millisecond, more often just after a hand-off, and sleeps for
// good once every P does. A P that has missed its checkpoints is nudged, which a goroutine answers
// at its next await. Only one that does not await, or that sleeps in the kernel, loses its P.
// thread_state.hpp has the handshake, and preempt.hpp what becomes of a displaced M.
#pragma once

#include <goro/detail/sched/admission.hpp>
#include <goro/detail/sched/worker.hpp>

namespace goro::detail {

inline void nudge(machine& m) noexcept {
  lease_state expected = lease_state::held;
  m.state->lease.compare_exchange_strong(expected, lease_state::nudged);
}

/// Takes the P from a nudged M. Null if the M answered, or stayed inside the runtime. The caller
/// holds `hand_off_lock`.
inline processor* seize(machine& m) noexcept {
  thread_state& thread = *m.state;
  lease_state expected = lease_state::nudged;
  if (!thread.lease.compare_exchange_strong(expected, lease_state::contested)) return nullptr;
  heavy_barrier();
  const nanos give_up = now() + 10 * microsecond;
  bool outside = false;
  do outside = thread.depth.load(acquire) == 0;
  while (!outside && now() < give_up);

  expected = lease_state::contested;
  const lease_state verdict = outside ? lease_state::lost : lease_state::nudged;
  if (!thread.lease.compare_exchange_strong(expected, verdict) || !outside) return nullptr;
  m.displaced.store(true);
  thread.proc->holder.store(nullptr, relaxed);
  return thread.proc;
}

class monitor {
 public:
  /// The body of its thread. Returns when the runtime has stopped.
  [[gnu::cold]] static void main(scheduler& host) noexcept {
    set_up_thread("goro-monitor");
    ask_for_prompt_wake_ups();
    const runtime_section section;
    section.thread().sched = &host;  // A timer that it serves may have to start a goroutine.
    for (monitor self(host); !host.stopped.load();) self.look_around();
  }

 private:
  static constexpr nanos shortest_tick = 20 * microsecond, longest_tick = millisecond;
  static constexpr nanos overdue = 40 * microsecond;      ///< Two checkpoint intervals.
  static constexpr nanos alert_time = 100 * millisecond;  ///< After a hand-off, expect another.
  static constexpr nanos linger = 10 * millisecond;       ///< Before parking, once all Ps sleep.
  static constexpr nanos longest_overrun = 20 * millisecond;  ///< Some kernel ticks.

  enum class standing : std::uint8_t { blocked, on_probation, overran };

  /// The stretch without a checkpoint that a P was last seen in.
  struct stretch {
    nanos began = 0;
    nanos cpu_when_nudged = -1;
  };

  explicit monitor(scheduler& host) noexcept : host_(host) {}

  [[gnu::cold]] void look_around() noexcept {
    time_ = now();
    next_look_ = never;
    helpless_ = host_.halted.load(relaxed);  // The halter may need a lock that a paused M holds.
    admission_.review(host_);
    for (const auto& p : host_.processors()) inspect(*p);
    if (!helpless_) host_.monitor_able_at = time_;
    nanos next_duty = retire_spares();
    if (host_.blocking.catch_up()) next_duty = std::min(next_duty, time_ + linger);
    report_if_no_goroutines();

    if (host_.idle.read().awake() > 0 || !host_.paused.empty()) active_at_ = time_;
    if (time_ - active_at_ > linger) return park(next_duty);
    const bool rung = host_.monitor_bell.wait(std::min(next_look_, time_ + tick_));
    tick_ = rung && blocked_lately_ ? overdue : std::min(2 * tick_, longest_tick);
  }

  void park(nanos until) noexcept {
    host_.monitor_parked.store(true);
    if (host_.idle.read().awake() == 0 && !report_if_no_goroutines()) {
      if (idle_watch* const watch = host_.when_idle.load())
        until = std::min(until, watch->on_idle(host_));
      host_.monitor_bell.wait(until);
    }
    if (!host_.monitor_parked.exchange(false)) active_at_ = now();
    tick_ = shortest_tick;
  }

  void look_again_at(nanos when) noexcept {
    next_look_ = std::min(next_look_, std::max(when, time_ + shortest_tick));
  }

  [[gnu::cold]] void inspect(processor& p) noexcept {
    if (p.lender) review_loan(p);
    const nanos began = p.checked_at, due = p.timers.earliest();
    active_at_ = std::max(active_at_, began);
    machine* const m = p.holder.load(acquire);
    const bool within_reach = m && m->state->depth.load(relaxed) == 0;
    if (!within_reach && !p.asleep && time_ - began > longest_overrun) helpless_ = true;
    if (!m || p.asleep || time_ - began < overdue) {
      if (time_ < alert_until_ && due != never) look_again_at(due + overdue);
      return;
    }

    stretch& seen = stretches_[static_cast<std::size_t>(p.index)];
    if (seen.began != began) seen = {began, m->probe->cpu_time()};
    nudge(*m);
    if (within_reach && m->probe->blocked()) {
      if (is_needed(p) || time_ - began >= host_.slice) hand_off(*m, standing::blocked, true);
      return;
    }

    if (due > time_) {
      look_again_at(due);
    } else if (host_.idle.glance().idle() > 0) {
      waking woken;  // Another P can run what this one's timers wake.
      p.timers.expire(time_, woken);
    }
    if (m->overran) return judge_overrunner(p, *m, time_ - began);
    judge_newcomer(p, *m, time_ - began, m->probe->cpu_time() - seen.cpu_when_nudged);
  }

  /// It is known not to await, and computes on until it is paused, so events need not wait for it.
  void judge_overrunner(const processor& p, machine& m, nanos held) noexcept {
    if (held < host_.slice && !has_events(p)) return look_again_at(time_ + host_.slice - held);
    if (others_wait(p)) hand_off(m, standing::overran, held > longest_overrun);
  }

  /// Time spent waiting for a CPU is not the goroutine's doing, so it must also have had a share.
  static nanos left_of(nanos allowed, nanos held, nanos computed) noexcept {
    return std::max(allowed - held, allowed / 4 - computed);
  }

  [[gnu::cold]] void judge_newcomer(processor& p, machine& m, nanos held, nanos computed) noexcept {
    const nanos left = left_of(host_.slice, held, computed);
    if (left > 0) return look_again_at(time_ + left);
    if (!others_wait(p)) return;
    const bool on_probation = admission_.on_probation(host_, time_, has_events(p));
    if (on_probation && left_of(admission_.probation(), held, computed) > 0) {
      if (p.lender || !has_events(p)) return;
      p.loan = {admission_.probation(), time_ - held, m.probe->cpu_time() - computed};
      hand_off(m, standing::on_probation, false);
      return;
    }
    if (hand_off(m, standing::overran, held > longest_overrun)) admission_.admit(on_probation);
  }

  [[gnu::cold]] void review_loan(processor& p) noexcept {
    active_at_ = time_;
    const std::lock_guard guard(host_.hand_off_lock);
    machine* const m = p.lender;
    if (!m) return;
    const bool computing = !m->probe->blocked();
    const nanos computed = m->probe->cpu_time() - p.loan.cpu_before;
    if (computing && left_of(p.loan.length, time_ - p.loan.began, computed) > 0) return;
    if (computing) admission_.admit(true);
    make_pausable(*m, p, computing);
    end_loan(p, host_);
  }

  [[nodiscard]] bool has_events(const processor& p) const noexcept {
    return p.timers.earliest() <= time_ || p.io->has_work();
  }

  [[nodiscard]] bool others_wait(const processor& p) const noexcept {
    if (has_events(p) || p.index >= host_.procs) return true;
    if (host_.idle.glance().idle() > 0) return false;  // A sleeping P takes all other work.
    return !p.queue.empty() || !p.forks.empty() || !host_.global.empty() || !host_.paused.empty();
  }

  /// Whether another M would have a use for the P. If not, one that is blocked keeps it for a
  /// slice.
  [[nodiscard]] bool is_needed(const processor& p) const noexcept {
    if (p.timers.earliest() != never || !p.io->is_idle() || others_wait(p)) return true;
    return host_.procs > 1 && host_.idle.glance().idle() == 0;  // It could steal.
  }

  /// With no thread to be had, a paused M will do if the case is `pressing`: it may hold the lock
  /// that `m` waits for, and its thread is free once its goroutine awaits.
  [[gnu::cold]] bool hand_off(machine& m, standing why, bool pressing) noexcept {
    const std::lock_guard guard(host_.hand_off_lock);
    machine* const spare = find_spare(host_);
    machine* const successor = spare || !pressing ? spare : host_.paused.take_oldest();
    if (!successor) return false;
    processor* const p = seize(m);
    if (!p) {
      successor->spare_since = time_;
      (spare ? host_.spares : host_.paused).push(*successor);
      look_again_at(time_ + 5 * shortest_tick);
      return false;
    }
    if (why == standing::on_probation) {
      p->lender = &m;
    } else {
      make_pausable(m, *p, why == standing::overran);
    }
    ++host_.hand_offs;
    successor->give(p);
    alert_until_ = time_ + alert_time;
    blocked_lately_ = why == standing::blocked;
    if (blocked_lately_) tick_ = shortest_tick;
    return true;
  }

  [[gnu::cold]] void make_pausable(machine& m, processor& p, bool computing) noexcept {
    if (computing && !m.overran) {
      m.overran = true;
      host_.overrunners.fetch_add(1, relaxed);
    }
    if (m.probe->start_signals() && computing) p.overrun_until = time_ + longest_overrun;
    if (m.overran) p.paused_turn_at = time_ + host_.slice;
    m.pausable.store(true, release);  // Pairs with the signal handler's load.
  }

  /// Ends the spare Ms that have waited too long. Gives the time at which the next will have.
  [[gnu::cold]] nanos retire_spares() noexcept {
    nanos next = never;
    const auto expired = [&](const machine& m) {
      const nanos end = m.spare_since + spare_thread_lifetime;
      if (end > time_) next = end;
      return end <= time_;
    };
    while (machine* const m = host_.spares.take_oldest_if(expired)) {
      const std::lock_guard guard(host_.hand_off_lock);
      m->thread.detach();  // Its thread-locals' destructors are the program's, and may take long.
      m->retired.splice(m->retired.end(), host_.machines, m->place);
      m->give(nullptr);
      host_.threads.give_back();
    }
    return next;
  }

  bool report_if_no_goroutines() noexcept {
    if (!host_.when_no_goroutines.load() || host_.count_goroutines() > 0) return false;
    host_.when_no_goroutines.exchange(nullptr)->ring();
    return true;
  }

  scheduler& host_;
  std::array<stretch, max_procs> stretches_{};
  admission admission_;
  nanos time_ = now();
  nanos next_look_ = never;
  nanos tick_ = shortest_tick;
  nanos active_at_ = time_;
  nanos alert_until_ = 0;
  bool blocked_lately_ = false;  ///< The last M to be displaced was blocked.
  bool helpless_ = false;        ///< A P has been stuck for long where it cannot be seized.
};

}  // namespace goro::detail
