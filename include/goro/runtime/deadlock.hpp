// Noticing that nothing can ever wake. The monitor asks just before it sleeps for good, so a
// runtime that waits for a timer, I/O or a signal is not woken for it.
//
// No one figure is safe to read, as a wake-up in flight shows nowhere: a timer has left its queue,
// say, and its goroutine has yet to reach one. So the check is bracketed. A P counts its entering
// and leaving a sleep that has no timer or I/O to end it. If each P was in one such sleep from
// before to after, no goroutine ran and no P woke one in between. In that window, the other
// wakers are ruled out first, and then anything that they might have left behind.
#pragma once

#include <goro/detail/os/thread_count.hpp>
#include <goro/io/signal_hub.hpp>

namespace goro::detail {

class deadlock_watch final : public idle_watch {
 public:
  explicit deadlock_watch(doorbell& alarm) noexcept : alarm_(alarm) {}

  [[nodiscard]] bool fired() const noexcept { return fired_.load(); }

  [[gnu::cold]] nanos on_idle(scheduler& host) noexcept override {
    const std::uint64_t before = count_sleeps(host);
    if (has_wakers(host)) return never;
    if (before == 0) rouse_light_sleepers(host);
    if (before == 0 || host.blocking.is_reporting()) return now() + settling_time;

    const signal_hub::duty signals = signal_hub::instance().current_duty();
    if (signals == signal_hub::duty::serving) return never;
    if (signals == signal_hub::duty::delivering) return now() + settling_time;
    if (has_other_threads(host, signals == signal_hub::duty::dumping)) {
      // The end of a thread makes no event, so look again, each time after twice as long.
      const nanos time = now();
      if (std::exchange(last_sleeps_, before) != before) idle_since_ = time;
      return time + std::max(second_look, time - idle_since_);
    }

    const bool stirred = has_wakers(host) || !host.global.empty() || host.idle.read().awake() > 0;
    if (stirred || count_sleeps(host) != before) return now() + settling_time;
    if (host.count_goroutines() > 0 && !host.stopped.load() && !fired_.exchange(true))
      alarm_.ring();
    return never;
  }

 private:
  static constexpr nanos settling_time = 10 * millisecond, second_look = 30 * millisecond;

  /// 0 unless every P sleeps for good.
  static std::uint64_t count_sleeps(const scheduler& host) noexcept {
    std::uint64_t total = 0;
    for (const auto& p : host.processors()) {
      const std::uint64_t edges = p->deep_sleep_edges;
      if (edges % 2 == 0) return 0;
      total += edges;
    }
    return total;
  }

  /// A P may be sleeping until a timer that has since been stopped.
  static void rouse_light_sleepers(const scheduler& host) noexcept {
    for (const auto& p : host.processors()) {
      if (p->deep_sleep_edges % 2 == 0) p->io->notify();
    }
  }

  /// Each of these wakes a P or the monitor when it ends, which leads to another check.
  [[gnu::cold]] static bool has_wakers(scheduler& host) noexcept {
    for (const auto& p : host.processors()) {
      if (p->timers.earliest() != never || !p->io->is_idle()) return true;
    }
    if (host.foreign_waits.load() > 0 || host.blocking.is_calling()) return true;
    const std::lock_guard guard(host.hand_off_lock);
    return host.machines.size() !=
           host.processors().size() + static_cast<std::size_t>(host.spares.size());
  }

  /// Its own are counted last, as meanwhile they can only become fewer.
  static bool has_other_threads(scheduler& host, bool hub_is_ours) noexcept {
    const std::optional<std::size_t> all = count_program_threads();
    constexpr std::size_t monitor_and_caller = 2;
    const std::size_t helpers =
        monitor_and_caller + host.blocking.threads() + (hub_is_ours ? 1 : 0);
    const std::lock_guard guard(host.hand_off_lock);
    return !all || *all > helpers + host.machines.size();
  }

  doorbell& alarm_;
  atomic<bool> fired_{false};
  std::uint64_t last_sleeps_ = 0;
  nanos idle_since_ = 0;
};

}  // namespace goro::detail
