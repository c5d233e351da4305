// M: a thread that runs goroutines while it holds a P.
//
//   spare -> holding a P -> displaced: its G goes on without a P -> spare, when the G suspends
//                        -> spare: it gave its P to a paused M
//   displaced -> paused by a signal -> holding a P
//
// The list node is its place among the spare or the paused.
#pragma once

#include <goro/detail/core/list.hpp>
#include <goro/detail/core/spin_lock.hpp>
#include <goro/detail/os/thread_probe.hpp>

#include <list>
#include <optional>
#include <thread>

namespace goro::detail {

struct machine : list_node {
  std::thread thread;
  std::list<machine>::iterator place;  ///< In the scheduler's `machines`.
  std::list<machine> retired;          ///< Holds this very record once it is the thread's to free.

  // Written by the thread before it first holds a P, and valid for as long as it runs.
  thread_state* state = nullptr;
  std::optional<thread_probe> probe;

  /// Rung with a P in `given`, or with none to end the thread or its pause.
  doorbell bell;
  processor* given = nullptr;

  atomic<bool> pausable{false};   ///< It is displaced, and the monitor is finished with its lease.
  hint<bool> overran;             ///< Its G has outlasted a slice, and counts among `overrunners`.
  atomic<bool> displaced{false};  ///< Its G runs, or is paused, without a P.
  bool abandoned = false;         ///< The runtime stopped without it. Guarded by `hand_off_lock`.
  int pauses_put_off = 0;
  nanos excused_at = never;  ///< It is not paused while `monitor_able_at` stays at this.
  nanos spare_since = 0;

  void give(processor* p) noexcept {
    given = p;
    bell.ring();
  }
};

/// Ms that wait for a P.
class machine_queue {
 public:
  [[nodiscard]] bool empty() const noexcept { return size_.load() == 0; }
  [[nodiscard]] int size() const noexcept { return size_.load(relaxed); }

  void push(machine& m) noexcept {
    const spin_guard guard(lock_);
    machines_.push_back(m);
    size_.fetch_add(1);
  }

  machine* take_oldest() noexcept {
    return take_oldest_if([](const machine&) { return true; });
  }

  template <class Predicate>
  machine* take_oldest_if(Predicate wanted) noexcept {
    const spin_guard guard(lock_);
    machine* const m = machines_.front();
    return m && wanted(*m) ? take(m) : nullptr;
  }

  machine* take_newest() noexcept {
    const spin_guard guard(lock_);
    return take(machines_.back());
  }

  /// False if somebody has taken it, and so will ring its bell.
  bool withdraw(machine& m) noexcept {
    const spin_guard guard(lock_);
    return m.linked() && take(&m) != nullptr;
  }

 private:
  machine* take(machine* m) noexcept {
    if (m) {
      machines_.erase(*m);
      size_.fetch_sub(1);
    }
    return m;
  }

  spin_lock lock_;
  atomic<int> size_{0};
  list<machine> machines_;
};

}  // namespace goro::detail
