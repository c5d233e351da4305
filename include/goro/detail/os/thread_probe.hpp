// What one thread can learn about, and do to, another: is it computing, and signal it if it is.
#pragma once

#include <goro/detail/os/clock.hpp>
#include <goro/detail/os/unique_fd.hpp>

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstdio>

namespace goro::detail {

/// Made on the thread that it probes.
class thread_probe {
 public:
  /// `signal` is sent with `tag` as its value. With 0, or if the kernel has no timer to spare,
  /// there are no signals.
  thread_probe(int signal, void* tag) noexcept : id_(gettid()) {
    pthread_getcpuclockid(pthread_self(), &clock_);
    if (signal == 0) return;
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = signal;
    event.sigev_value.sival_ptr = tag;
    event._sigev_un._tid = id_;
    has_timer_ = timer_create(clock_, &event, &timer_) == 0;

    sigset_t only{};
    sigemptyset(&only);
    sigaddset(&only, signal);
    pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  }
  thread_probe(const thread_probe&) = delete;
  thread_probe& operator=(const thread_probe&) = delete;
  ~thread_probe() {
    if (has_timer_) (void)timer_delete(timer_);
  }

  [[nodiscard]] nanos cpu_time() const noexcept { return read_clock(clock_); }

  /// Whether it sleeps in the kernel. Its clock alone cannot tell that from waiting for a CPU,
  /// when another thread would only make things worse.
  [[nodiscard, gnu::cold]] bool blocked() const noexcept {
    if (const nanos before = cpu_time(); cpu_time() != before) return false;
    std::array<char, 64> path{}, buffer{};
    (void)std::snprintf(path.data(), path.size(), "/proc/self/task/%d/stat", id_);
    const std::string_view stat = read_start(path.data(), buffer);  // "id (name) state ..."
    const auto name_end = stat.rfind(')');
    return name_end == std::string_view::npos || !stat.substr(name_end).starts_with(") R");
  }

  /// Signals it at every kernel tick that finds it on a CPU. A CPU-time signal is raised on the way
  /// back to user mode, so unlike `tgkill` it never interrupts a system call.
  bool start_signals() const noexcept { return set_timer({to_timespec(millisecond), {0, 20'000}}); }
  void stop_signals() const noexcept { set_timer({}); }

 private:
  bool set_timer(const itimerspec& setting) const noexcept {
    return has_timer_ && timer_settime(timer_, 0, &setting, nullptr) == 0;
  }

  pid_t id_;
  clockid_t clock_{};
  timer_t timer_{};
  bool has_timer_ = false;
};

/// Names the calling thread, and has its timed sleeps end on time instead of up to 50 µs late.
inline void set_up_thread(const char* name) noexcept {
  prctl(PR_SET_NAME, name);
  prctl(PR_SET_TIMERSLACK, 1);
}

/// Asks for a short kernel time slice, which from Linux 6.12 lets the calling thread run as soon as
/// it wakes, even with every CPU busy. Threads that it starts do not inherit that. With false,
/// asks for the usual slice again.
inline void ask_for_prompt_wake_ups(bool wanted = true) noexcept {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER || attributes.nice < 0) return;
  attributes.flags = 1;  // SCHED_FLAG_RESET_ON_FORK
  attributes.runtime = wanted ? 100 * microsecond : 0;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace goro::detail
