// One P's unstarted children of `all` and `race`.
//
// The parent takes them back one at a time and runs them inline, depth first, so a recursive
// fork-join keeps only its current path in memory. A child is promoted to a goroutine only when a
// thief wants it, a sibling waits, or it has been left too long. The lock guards every listed job.
#pragma once

#include <goro/detail/core/goroutine.hpp>
#include <goro/detail/core/list.hpp>

namespace goro::detail {

/// Its owner fills it in just before it is listed.
struct fork_job : list_node {
  fork_job() noexcept : list_node(unset) {}

  /// Makes child `next` a goroutine. Null if there is no memory, and the parent then runs it.
  goroutine* (*promote)(fork_job& self) noexcept;
  std::size_t next;
  std::size_t count;
};

class fork_list {
 public:
  [[nodiscard]] bool empty() const noexcept { return jobs_.empty(); }

  /// Changes whenever a different job becomes the oldest.
  [[nodiscard]] std::uint32_t oldest_epoch() const noexcept { return oldest_epoch_; }

  // The parent calls these two inside a runtime section.

  GORO_STEP void push(fork_job& job, thread_state& thread) noexcept {
    const operation_guard guard(&lock_, thread);
    if (jobs_.empty()) oldest_epoch_ += 1;
    jobs_.push_back(job);
  }

  /// The next child's index, or `count` if there is none left.
  GORO_STEP std::size_t take(fork_job& job, thread_state& thread) noexcept {
    const operation_guard guard(&lock_, thread);
    return job.next == job.count ? job.count : advance(job);
  }

  goroutine* promote_oldest() noexcept { return promote(true); }
  goroutine* promote_newest() noexcept { return promote(false); }

  /// Only if a child besides the first has started, as one that has just ended would have.
  goroutine* promote_newest_if_begun() noexcept { return promote(false, 2); }

 private:
  goroutine* promote(bool oldest, std::size_t least_started = 0) noexcept {
    if (empty()) return nullptr;
    const spin_guard guard(lock_);
    fork_job* const job = oldest ? jobs_.front() : jobs_.back();
    goroutine* const child = job && job->next >= least_started ? job->promote(*job) : nullptr;
    if (child) advance(*job);
    return child;
  }

  std::size_t advance(fork_job& job) noexcept {
    if (job.next + 1 == job.count) {
      if (jobs_.front() == &job) oldest_epoch_ += 1;
      jobs_.erase(job);
    }
    return job.next++;
  }

  spin_lock lock_;
  hint<std::uint32_t> oldest_epoch_;
  list<fork_job> jobs_;
};

}  // namespace goro::detail
