// A runtime's figures, for a dashboard or a test.
#pragma once

#include <goro/detail/sched/census.hpp>

namespace goro {

/// How long goroutines were runnable before they ran. Each P samples at most 4,000 a second.
struct delay_histogram {
  /// Bucket n has the delays under `limit(n)` that no earlier one has. The last has all the rest.
  std::array<std::uint64_t, detail::delay_sampler::buckets> counts{};

  static constexpr std::chrono::microseconds limit(std::size_t bucket) noexcept {
    return std::chrono::microseconds(std::int64_t{1} << bucket);
  }

  [[nodiscard]] std::uint64_t samples() const noexcept {
    std::uint64_t total = 0;
    for (const std::uint64_t count : counts) total += count;
    return total;
  }

  /// The lowest limit that at least `fraction` of the samples are under. Zero if there are none.
  [[nodiscard]] std::chrono::microseconds quantile(double fraction) const {
    if (!(fraction >= 0 && fraction <= 1)) detail::throw_panic("goro: a quantile is from 0 to 1");
    const double wanted = std::max(1.0, fraction * static_cast<double>(samples()));
    std::uint64_t below = 0;
    for (std::size_t bucket = 0; bucket < counts.size(); ++bucket) {
      below += counts[bucket];
      if (static_cast<double>(below) >= wanted) return limit(bucket);
    }
    return {};
  }
};

struct statistics {
  // Now.
  std::size_t goroutines = 0;  ///< The sum of the next four.
  std::size_t running = 0, runnable = 0, waiting = 0, preempted = 0;
  std::vector<std::size_t> local_queues;  ///< One length for each P.
  std::size_t global_queue = 0;
  std::size_t threads = 0;           ///< Those that run goroutines, spare ones included.
  std::size_t blocking_threads = 0;  ///< Those behind `blocking`.
  std::size_t stack_bytes = 0;       ///< The task frames of waiting and runnable goroutines.
  std::size_t pool_bytes = 0;  ///< What the process holds for frames, goroutines and channels.

  // Since the runtime started.
  std::uint64_t started = 0;      ///< Goroutines.
  std::uint64_t steals = 0;       ///< Times that a P took work from another.
  std::uint64_t hand_offs = 0;    ///< Times that a P was taken from a blocked or computing thread.
  std::uint64_t preemptions = 0;  ///< Times that a goroutine was paused in mid-computation.
  std::uint64_t submissions = 0, completions = 0;  ///< I/O requests that went to a backend.
  delay_histogram scheduling_delay;
};

namespace detail {

inline void count_states(scheduler& host, statistics& figures) {
  const halt halted(host);
  halted.for_each_goroutine([&](const goroutine& g, g_state state, std::size_t) {
    ++figures.goroutines;
    if (state == g_state::running || state == g_state::preempted) {
      ++(state == g_state::running ? figures.running : figures.preempted);
    } else {
      ++(state == g_state::waiting ? figures.waiting : figures.runnable);
      if (g.top) figures.stack_bytes += g.top->depth() * block_granule;
    }
  });
  for (const auto& p : host.processors()) {
    if (p->index >= host.procs) break;
    figures.local_queues.push_back(p->queue.size() + (p->queue.has_next() ? 1U : 0U));
  }
  figures.global_queue = host.global.count();
}

[[gnu::noinline]] inline statistics gather_statistics(scheduler& host) {
  fork_guard::check();
  statistics figures;
  count_states(host, figures);
  figures.pool_bytes = the_slab_source.resident_bytes();
  figures.started = host.started_outside.load(relaxed);
  figures.preemptions = host.preemptions.load(relaxed);
  for (std::size_t bucket = 0; bucket < delay_sampler::buckets; ++bucket) {
    figures.scheduling_delay.counts[bucket] = host.delays.count(bucket);
  }

  const runtime_section section;
  figures.blocking_threads = host.blocking.threads();
  const std::lock_guard guard(host.hand_off_lock);
  figures.threads = host.machines.size();
  figures.hand_offs = host.hand_offs;
  const visit running(host);
  for (const auto& p : host.processors()) {
    figures.started += p->started;
    figures.steals += p->steals;
    if (!running || !p->io) continue;
    figures.completions += p->io->completions();
    figures.submissions += p->io->submissions();
  }
  return figures;
}

}  // namespace detail

/// The figures of the caller's runtime. Goroutines are counted one by one, and none resumes
/// meanwhile. For the count alone, `num_goroutines` costs nothing.
[[nodiscard]] inline statistics stats() {
  return detail::gather_statistics(detail::current_scheduler(
      "goro: stats outside a runtime: use runtime::stats, or a goroutine"));
}

}  // namespace goro
