// System calls that wait for a disk and cannot be polled for: in the P's ring if it has one, and
// otherwise on a thread of the blocking pool. Once started, neither is cancelled.
#pragma once

#include <goro/io/io_wait.hpp>
#include <goro/task/blocking.hpp>

namespace goro::detail {

/// It needs no lock: only its P's holder completes it, and so not before the goroutine has parked.
class ring_call : public operation {
 public:
  static constexpr bool is_join = true;
  static constexpr const char* waits_for = "the disk";

  explicit ring_call(const io_request& what) noexcept : request_{what, this} {}

  static spin_lock* lock() noexcept { return nullptr; }

  static detail::outcome poll(g_list&) noexcept {
    return this_thread().proc->io->serves_files() ? outcome::pending : outcome::done;
  }

  void enlist() noexcept {
    request_.complete = [](io_request& self, int result, reactor&, g_list& woken) noexcept {
      ring_call& call = *static_cast<owned_request&>(self).call;
      call.result_ = result;
      wake(call, outcome::done, woken);
    };
    this_thread().proc->io->submit(request_);
  }
  static void delist(g_list&) noexcept {}

  [[nodiscard]] int result() const noexcept { return result_; }

 private:
  struct owned_request : io_request {
    ring_call* call;
  };

  owned_request request_;
  int result_ = -EAGAIN;
};

/// Whether the running goroutine's P has nothing else to do or to wait for. Blocking it then holds
/// nobody up, and saves the two wake-ups of a call on another thread.
inline bool has_p_to_itself() noexcept {
  const runtime_section section;
  const processor* const p = this_thread().usable_processor();
  return p && p->queue.empty() && p->forks.empty() && p->io->is_idle() &&
         p->timers.earliest() == never;
}

/// Each of these gives a count or a negated errno.
GORO_ON_DEMAND
task<int> perform_on_pool(io_request request) {
  const auto call = [&request] {
    int result = 0;
    do result = perform(request);
    while (result == -EINTR);
    return result;
  };
  try {
    co_return co_await blocking(call);
  } catch (const cancelled&) {
    co_return -ECANCELED;
  }
}

GORO_ON_DEMAND
task<int> perform_on_disk(io_request request) {
  if (request.kind == io_kind::sync && has_p_to_itself()) {
    if (const int result = perform(request); result != -EINTR) co_return result;
  }
  ring_call call(request);
  const int result = co_await call;
  // There is no ring, or it cannot wait for this file, or the thread that submitted has ended.
  const bool undone =
      result == -EAGAIN || result == -EINTR || result == -ECANCELED || result == -EFAULT;
  if (!undone) co_return result;
  co_return co_await perform_on_pool(request);
}

inline std::error_code error_of(int result) noexcept {
  const std::error_code ended = result == -ECANCELED ? scope_error() : std::error_code();
  return ended ? ended : os_error(-result);
}

}  // namespace goro::detail
