// Catching signals for whoever has subscribed, in any runtime or in none.
//
// The handler, on whichever thread, sets a bit and rings a bell. A thread that exists only while
// there are subscribers hands the bits on, so no thread's signal mask is changed. A signal's former
// action comes back when its last subscriber leaves.
//
// The hub's lock guards the subscribers and the actions. It comes before a context's lock.
#pragma once

#include <goro/detail/sched/wake.hpp>

#include <bit>
#include <csignal>
#include <thread>

namespace goro::detail {

/// Bit n - 1 stands for signal n.
using signal_mask = std::uint64_t;

inline constexpr int last_signal = 64;

inline int lowest_signal(signal_mask mask) noexcept { return std::countr_zero(mask) + 1; }

inline signal_mask mask_of_catchable(int signal) {
  refuse_real_io();
  struct sigaction current{};
  if (signal < 1 || signal > last_signal || sigaction(signal, nullptr, &current) != 0) {
    throw_panic("goro: that is not the number of a signal that a program can use");
  }
  if (signal == SIGKILL || signal == SIGSTOP) {
    throw_panic("goro: SIGKILL and SIGSTOP cannot be caught");
  }
  if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL) {
    throw_panic("goro: a fault such as SIGSEGV cannot be waited for: it would only happen again");
  }
  if (const scheduler* const host = this_thread().sched; host && signal == host->preempt_signal) {
    throw_panic("goro: that signal is used for preemption: choose another options::preempt_signal");
  }
  return signal_mask{1} << (signal - 1);
}

struct signal_subscriber : list_node {
  /// Called under the hub's lock.
  void (*deliver)(signal_subscriber& self, int signal, g_list& woken) noexcept = nullptr;
  signal_mask wanted = 0;
  bool only_dumps = false;  ///< It wakes no goroutine.
};

class signal_hub {
 public:
  GORO_SHARED static signal_hub& instance() noexcept {
    static constinit signal_hub hub;
    return hub;
  }

  void subscribe(signal_subscriber& subscriber) {
    const spin_guard guard(lock);
    if (served_process_ != getpid()) {  // The thread does not survive a fork.
      start_thread([this] { serve(); }).detach();
      served_process_ = getpid();
    }
    subscribers_.push_back(subscriber);
    update_actions();
  }

  /// A second call does nothing.
  void unsubscribe(signal_subscriber& subscriber) noexcept {
    const spin_guard guard(lock);
    subscribers_.erase_if_linked(subscriber);
    update_actions();
    if (subscribers_.empty()) bell_.ring();
  }

  enum class duty : std::uint8_t { none, dumping, delivering, serving };

  /// What its thread is there for, as deadlock detection sees it.
  [[gnu::cold]] duty current_duty() noexcept {
    const spin_guard guard(lock);
    for (auto* at = subscribers_.front(); at; at = subscribers_.after(*at)) {
      if (!at->only_dumps) return duty::serving;
    }
    if (deliveries_.load() > 0) return duty::delivering;
    return subscribers_.empty() ? duty::none : duty::dumping;
  }

  spin_lock lock;

 private:
  static void on_signal(int signal) noexcept {
    const int saved = errno;
    instance().arrived_.fetch_or(signal_mask{1} << (signal - 1));
    instance().bell_.ring();
    errno = saved;
  }

  void update_actions() noexcept {
    signal_mask wanted = 0;
    for (auto* at = subscribers_.front(); at; at = subscribers_.after(*at)) wanted |= at->wanted;
    arrived_.fetch_and(caught_);  // A newcomer is not told of a signal from before its time.

    struct sigaction ours{};
    ours.sa_handler = on_signal;
    ours.sa_flags = SA_RESTART | SA_ONSTACK;
    for (signal_mask changed = wanted ^ caught_; changed != 0; changed &= changed - 1) {
      const int signal = lowest_signal(changed);
      struct sigaction& former = former_[static_cast<std::size_t>(signal - 1)];
      if (wanted >> (signal - 1) & 1) {
        sigaction(signal, &ours, &former);
      } else {
        sigaction(signal, &former, nullptr);
      }
    }
    caught_ = wanted;
  }

  [[gnu::cold]] void serve() noexcept {
    pthread_setname_np(pthread_self(), "goro-signals");
    for (bool wanted = true; wanted; deliveries_.fetch_sub(1)) {
      bell_.wait();
      deliveries_.fetch_add(1);
      wanted = hand_on();
    }
  }

  /// False if nobody is left to serve.
  [[gnu::cold]] bool hand_on() noexcept {
    waking woken;
    const spin_guard guard(lock);
    const signal_mask arrived = arrived_.exchange(0);
    for (auto* at = subscribers_.front(); at; at = subscribers_.after(*at)) {
      for (signal_mask left = arrived & at->wanted; left != 0; left &= left - 1) {
        at->deliver(*at, lowest_signal(left), woken);
      }
    }
    if (subscribers_.empty()) served_process_ = 0;
    return served_process_ != 0;
  }

  atomic<signal_mask> arrived_{0};
  atomic<int> deliveries_{0};
  doorbell bell_;
  list<signal_subscriber> subscribers_;
  signal_mask caught_ = 0;
  pid_t served_process_ = 0;
  std::array<struct sigaction, last_signal> former_{};
};

}  // namespace goro::detail
