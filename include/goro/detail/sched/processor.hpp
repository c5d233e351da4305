// P: the right to run goroutines, with the queues, timers and reactor that go with it.
//
// A P always has an M, asleep or awake, except for the moment in which it changes hands. Plain
// fields belong to that holder. The others say what other threads may do with them.
#pragma once

#include <goro/detail/core/owned.hpp>
#include <goro/detail/reactor/reactor.hpp>
#include <goro/detail/reactor/timer_queue.hpp>
#include <goro/detail/sched/fork_list.hpp>
#include <goro/detail/sched/idle_set.hpp>
#include <goro/detail/sched/run_queue.hpp>

namespace goro::detail {

struct processor : sleeper {
  processor(int position, owned<reactor> backend) noexcept
      : index(position), io(std::move(backend)) {}

  const int index;
  owned<reactor> io;

  // What the monitor and the searchers watch.
  atomic<machine*> holder{nullptr};
  hint<nanos> checked_at;  ///< When the holder last looked at timers and I/O.
  published<bool> asleep;
  hint<nanos> overrun_until;  ///< Its last holder still computes, until it pauses or this time.
  hint<machine*> lender;      ///< See admission.hpp. Written under `hand_off_lock`.
  struct {
    nanos length, began, cpu_before;
  } loan{};  ///< The lender's probation. It is the monitor's.
  hint<std::uint32_t> departures_seen, handovers_seen;  ///< By a patient searcher, before its nap.
  published<std::uint64_t> deep_sleep_edges;  ///< Odd while only another thread can wake it.
  atomic<bool> closed{false};  ///< The runtime has stopped, and the reactor is drained.

  alignas(cache_line) hint<std::uint32_t> handovers;  ///< Counts `runnext` fills and forks.
  hint<std::uint64_t> started;                        ///< Goroutines.
  atomic<std::uint64_t> finished{0};
  fork_list forks;
  timer_queue timers;
  run_queue queue;

  hint<std::uint64_t> steals;
  hint<nanos> paused_turn_at;  ///< When a preempted goroutine is next owed a turn.
};

}  // namespace goro::detail
