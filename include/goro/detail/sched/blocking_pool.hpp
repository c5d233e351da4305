// The threads behind `blocking`. They are not Ms: a thread that has submitted to a ring is
// interrupted by its completions, and some blocking calls would fail with EINTR.
//
// Every job in the queue has a thread coming for it, unless the thread limit is reached.
#pragma once

#include <goro/detail/core/list.hpp>
#include <goro/detail/core/thread_state.hpp>

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

namespace goro::detail {

/// How long a spare thread of any kind waits for work before it ends.
inline constexpr nanos spare_thread_lifetime = 2 * second;

[[noreturn, gnu::cold]] inline void throw_no_thread(std::error_code why = os_error(EAGAIN)) {
  throw std::system_error(why, "goro could not start a thread");
}

/// For a thread that goro cannot do without.
template <class Body>
std::thread start_thread(Body body) {
  try {
    return std::thread(body);
  } catch (const std::system_error& refusal) {
    throw_no_thread(refusal.code());
  }
}

/// Counts threads against `options::max_threads`.
class thread_allowance {
 public:
  explicit thread_allowance(int limit) noexcept : left_(limit) {}

  /// Gives an empty thread at the limit, or if the system has none to give.
  template <class Body>
  std::thread start(Body body) noexcept {
    if (left_.fetch_sub(1, relaxed) > 0) {
      try {
        return std::thread(body);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): reported as no thread
      }
    }
    give_back();
    return {};
  }

  void give_back() noexcept { left_.fetch_add(1, relaxed); }
  [[nodiscard]] bool has_room() const noexcept { return left_.load(relaxed) > 0; }

 private:
  atomic<int> left_;
};

struct blocking_job : list_node {
  void (*run)(blocking_job& self) noexcept = nullptr;     ///< The user's function.
  void (*report)(blocking_job& self) noexcept = nullptr;  ///< Wakes its G, and may free the job.
};

class blocking_pool {
 public:
  explicit blocking_pool(thread_allowance& allowance) noexcept : allowance_(allowance) {}

  /// False if there is no thread at all to run it, now or later.
  [[nodiscard]] bool submit(blocking_job& job) noexcept {
    const runtime_section section;
    const std::lock_guard guard(lock_);
    if (stopped_) return false;
    if (runner* const sleeper = idle_.pop_front()) {
      sleeper->job = &job;
      sleeper->bell.ring();
      return true;
    }
    if (waiting_.empty() && start_runner(job)) return true;
    if (runners_.empty()) return false;
    waiting_.push_back(job);
    return true;
  }

  /// Starts threads for the jobs that found none, in case some can be had by now. True if the
  /// system still refuses, since nothing will tell when it no longer does.
  bool catch_up() noexcept {
    if (waiting_.empty()) return false;
    const std::lock_guard guard(lock_);
    while (!stopped_ && !waiting_.empty() && start_runner(*waiting_.front())) waiting_.pop_front();
    return !waiting_.empty() && allowance_.has_room();
  }

  [[nodiscard]] std::size_t threads() noexcept {
    const std::lock_guard guard(lock_);
    return runners_.size();
  }

  [[nodiscard]] bool is_calling() noexcept {
    const std::lock_guard guard(lock_);
    return std::any_of(runners_.begin(), runners_.end(), [](const runner& r) { return r.job; });
  }

  /// Whether a call has ended whose goroutine may have yet to be woken.
  [[nodiscard]] bool is_reporting() noexcept {
    const std::lock_guard guard(lock_);
    return reporting_ > 0;
  }

  /// Ends the idle threads, and lets go of those in a call. False if there were any of those.
  [[gnu::cold]] bool stop() noexcept {
    std::list<runner> ending;
    {
      const std::lock_guard guard(lock_);
      stopped_ = true;
      for (auto at = runners_.begin(); at != runners_.end();) {
        const auto current = at++;
        if (current->job) {
          current->thread.detach();
        } else {
          idle_.erase(*current);  // Those in a call will yet join that list.
          current->bell.ring();
          ending.splice(ending.end(), runners_, current);
        }
      }
    }
    for (runner& idle : ending) idle.thread.join();
    return runners_.empty();
  }

 private:
  struct runner : list_node {
    std::thread thread;
    doorbell bell;
    blocking_job* job = nullptr;  ///< Null exactly while it is in `idle_`.
  };

  [[gnu::cold]] bool start_runner(blocking_job& job) noexcept {
    std::list<runner> fresh;
    try {
      fresh.emplace_back().job = &job;
    } catch (const std::bad_alloc&) {
      return false;
    }
    fresh.front().thread = allowance_.start([this, self = fresh.begin()] { serve(self); });
    if (!fresh.front().thread.joinable()) return false;
    runners_.splice(runners_.end(), fresh);
    return true;
  }

  void serve(std::list<runner>::iterator self) noexcept {
    pthread_setname_np(pthread_self(), "goro-blocking");
    std::unique_lock guard(lock_);
    for (bool rung = true; !stopped_;) {
      if (blocking_job* const job = self->job) {
        guard.unlock();
        job->run(*job);
        // Become available first, so that the woken G's next call finds this thread.
        guard.lock();
        self->job = waiting_.pop_front();
        if (!self->job) idle_.push_front(*self);
        ++reporting_;
        guard.unlock();
        job->report(*job);
        guard.lock();
        --reporting_;
        rung = true;
      } else if (rung) {
        guard.unlock();
        rung = self->bell.wait(now() + spare_thread_lifetime);
        guard.lock();
      } else {
        idle_.erase(*self);
        self->thread.detach();
        runners_.erase(self);
        allowance_.give_back();
        return;
      }
    }
  }

  thread_allowance& allowance_;
  std::mutex lock_;  ///< Guards everything, each runner's `job` included.
  std::list<runner> runners_;
  list<runner> idle_;
  list<blocking_job> waiting_;
  int reporting_ = 0;
  bool stopped_ = false;
};

}  // namespace goro::detail
