// The two things that a timer can do to a wait: have it poll again, or cancel it.
#pragma once

#include <goro/detail/sched/wake.hpp>

namespace goro::detail {

/// Contends for a goroutine that waits in several places, to have it poll them again.
inline void wake_to_retry(goroutine& g, g_list& woken) noexcept {
  waiter one_more;
  one_more.g = &g;
  wake(one_more, outcome::retry, woken);
}

/// One more place in which a goroutine waits. It fires by asking for a retry.
class wait_alarm : timer_node {
 public:
  void arm(processor& p, goroutine& g, nanos deadline) noexcept {
    fire = [](timer_node& self, g_list& woken) noexcept {
      wake_to_retry(*static_cast<wait_alarm&>(self).sleeper_, woken);
    };
    sleeper_ = &g;
    p.timers.arm(*this, deadline);
  }

  void disarm() noexcept { timer_queue::disarm(*this); }

 private:
  goroutine* sleeper_ = nullptr;
};

/// Times a source out at its deadline, for as long as it lives. The runtime must outlive it.
class deadline_alarm : timer_node {
 public:
  deadline_alarm(scheduler& host, cancel_source& source) noexcept : source_(source) {
    fire = [](timer_node& self, g_list& woken) noexcept {
      static_cast<deadline_alarm&>(self).source_.cancel(cancel_reason::timed_out, {}, woken);
    };
    if (has_passed(source.deadline)) {
      cancel_now(source, cancel_reason::timed_out);
    } else if (source.deadline != never) {
      arm_timer(host, *this, source.deadline);
    }
  }
  deadline_alarm(const deadline_alarm&) = delete;
  deadline_alarm& operator=(const deadline_alarm&) = delete;
  ~deadline_alarm() { timer_queue::disarm(*this); }

 private:
  cancel_source& source_;
};

}  // namespace goro::detail
