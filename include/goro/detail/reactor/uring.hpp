// The io_uring backend.
//
// The ring follows its P from thread to thread, which rules out SINGLE_ISSUER and DEFER_TASKRUN:
// with them nobody could serve the sockets of a thread that is stuck. COOP_TASKRUN is as fast.
//
// A request's tag is its address. A cancellation cannot hit a later request at the same address:
// it is queued only while its own request is in flight, and the kernel takes entries in order.
#pragma once

#include <goro/detail/reactor/reactor.hpp>

// liburing.h brings in <linux/fs.h>, whose macros have names that programs use.
#pragma push_macro("BLOCK_SIZE")
#pragma push_macro("BLOCK_SIZE_BITS")
#pragma push_macro("NR_FILE")
#pragma push_macro("NR_OPEN")
#undef BLOCK_SIZE
#undef BLOCK_SIZE_BITS
#include <liburing.h>
#pragma pop_macro("BLOCK_SIZE")
#pragma pop_macro("BLOCK_SIZE_BITS")
#pragma pop_macro("NR_FILE")
#pragma pop_macro("NR_OPEN")

namespace goro::detail {

class uring_reactor final : public reactor {
 public:
  /// Throws if io_uring is refused, or is older than Linux 5.19 and so rejects the flags.
  [[gnu::cold]] explicit uring_reactor(unsigned entries) {
    for (;; entries /= 2) {
      io_uring_params params{};
      params.flags = IORING_SETUP_SUBMIT_ALL | IORING_SETUP_COOP_TASKRUN |
                     IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_CQSIZE | IORING_SETUP_CLAMP;
      params.cq_entries = 4 * entries;
      const int status = io_uring_queue_init_params(entries, &ring_, &params);
      if (status == 0) break;
      if (status != -ENOMEM || entries <= smallest_ring) {
        throw std::system_error(os_error(-status), "io_uring_setup");
      }
    }
    // A filter may allow the ring and refuse its use.
    if (const int status = io_uring_get_events(&ring_); status < 0 && status != -EINTR) {
      io_uring_queue_exit(&ring_);
      throw std::system_error(os_error(-status), "io_uring_enter");
    }
    io_uring_ring_dontfork(&ring_);
  }

  ~uring_reactor() override { io_uring_queue_exit(&ring_); }

  /// A completion is posted by the thread that submitted its request, and the last holder may be
  /// busy for long. So each holder has its own watch on the eventfd.
  void moved() noexcept override { watching_ = false; }

  [[nodiscard]] bool serves_files() const noexcept override { return true; }

 private:
  static constexpr unsigned smallest_ring = 4;

  // From Linux 6.15: do not count an idle ring as waiting for the disk.
  static constexpr unsigned feature_no_iowait = 1U << 17, enter_no_iowait = 1U << 7;

  // A request's tag is even. A watch's is odd, and differs from every earlier watch's.
  static constexpr std::uint64_t ignored_tag = 0;

  void exchange(g_list& woken) noexcept override {
    int left = most_orders_in_a_round;
    for (bool full = true; full && left > 0;) {
      full = !fill(left, woken);
      // liburing enters the kernel only if there are entries, or the flags say that work waits.
      const int status = io_uring_submit(&ring_);
      reap(woken);
      if (status < 0) return;  // Short of memory or completion slots. The entries stay queued.
    }
  }

  void sleep(nanos timeout, g_list& woken) noexcept override {
    if (!watching_) watch_wake_fd();
    if (io_uring_sq_ready(&ring_) > 0) io_uring_submit(&ring_);
    if (!watching_ || io_uring_sq_ready(&ring_) > 0) timeout = std::min(timeout, millisecond);
    if (timeout > 0 && !std::exchange(notified_, false)) enter_and_wait(timeout);
    exchange(woken);
    notified_ = false;
  }

  [[gnu::cold]] void cancel_everything(g_list& woken) noexcept override {
    if (io_uring_sqe* const entry = io_uring_get_sqe(&ring_)) {
      io_uring_prep_cancel64(entry, 0, IORING_ASYNC_CANCEL_ANY);
      entry->user_data = ignored_tag;
    }
    io_uring_submit(&ring_);
    enter_and_wait(10 * millisecond);
    reap(woken);
  }

  static unsigned peek(const unsigned* word) noexcept {
    return __atomic_load_n(word, __ATOMIC_RELAXED);
  }

  /// Entries that the kernel has yet to take count too, since only the holder will try them again.
  [[nodiscard]] bool has_completions() const noexcept override {
    return peek(ring_.cq.khead) != peek(ring_.cq.ktail) ||
           peek(ring_.sq.khead) != peek(ring_.sq.ktail) ||
           (peek(ring_.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
  }

  /// Turns orders into entries, counting them off `left`. False if it ran out of room.
  bool fill(int& left, g_list& woken) noexcept {
    for (; left > 0 && has_orders(); --left) {
      if (io_uring_sq_space_left(&ring_) == 0) return false;
      if (io_request* const target = take_cancel()) {
        cancel(*io_uring_get_sqe(&ring_), reinterpret_cast<std::uintptr_t>(target));
      } else if (io_request* const request = take_pending()) {
        start(*request, woken);
      }
    }
    return true;
  }

  void start(io_request& request, g_list& woken) noexcept {
    if (request.kind == io_kind::write_pipe && !request.wait_first) {
      finish(request, perform(request), woken);
    } else {
      prepare(*io_uring_get_sqe(&ring_), request);
    }
  }

  static void cancel(io_uring_sqe& entry, std::uint64_t tag) noexcept {
    io_uring_prep_cancel64(&entry, tag, 0);
    entry.user_data = ignored_tag;
  }

  static void prepare(io_uring_sqe& entry, io_request& r) noexcept {
    auto* const message = static_cast<msghdr*>(r.data);
    const auto offset = static_cast<std::uint64_t>(r.offset);
    switch (r.wait_first ? io_kind::poll_in : r.kind) {
      case io_kind::receive: io_uring_prep_recv(&entry, r.fd, r.data, r.size, 0); break;
      case io_kind::receive_message:
        io_uring_prep_recvmsg(&entry, r.fd, message, 0);
        if (r.dry) entry.ioprio |= IORING_RECVSEND_POLL_FIRST;
        break;
      case io_kind::accept:
        io_uring_prep_accept(&entry, r.fd, nullptr, nullptr, accept_flags);
        break;
      case io_kind::read: io_uring_prep_read(&entry, r.fd, r.data, r.size, offset); break;
      case io_kind::send: io_uring_prep_send(&entry, r.fd, r.data, r.size, MSG_NOSIGNAL); break;
      case io_kind::send_message: io_uring_prep_sendmsg(&entry, r.fd, message, MSG_NOSIGNAL); break;
      case io_kind::write: io_uring_prep_write(&entry, r.fd, r.data, r.size, offset); break;
      case io_kind::sync: io_uring_prep_fsync(&entry, r.fd, 0); break;
      case io_kind::open:
        io_uring_prep_openat(&entry, AT_FDCWD, static_cast<const char*>(r.data),
                             static_cast<int>(r.size), static_cast<mode_t>(r.offset));
        break;
      case io_kind::write_pipe:
      case io_kind::poll_in:
      case io_kind::poll_out:
        io_uring_prep_poll_add(&entry, r.fd, static_cast<unsigned>(r.poll_events()));
        break;
    }
    io_uring_sqe_set_data(&entry, &r);
  }

  void reap(g_list& woken) noexcept {
    // Nothing says whose it was, so its goroutine would wait for ever.
    if (peek(ring_.cq.koverflow) != 0) [[unlikely]]
      fatal("the kernel ran out of memory, and dropped an io_uring completion");
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0 && entry;) {
      const std::uint64_t tag = entry->user_data;
      void* const address = io_uring_cqe_get_data(entry);
      const int result = entry->res;
      const bool last = (entry->flags & IORING_CQE_F_MORE) == 0;
      io_uring_cqe_seen(&ring_, entry);
      if (tag % 2 == 1) {
        notified_ = true;
        if (last && tag == watch_tag_) watching_ = false;
      } else if (tag != ignored_tag) {
        io_request& request = *static_cast<io_request*>(address);
        const bool only_waited = std::exchange(request.wait_first, false) && result >= 0;
        finish(request, only_waited ? -EINTR : result, woken);
      }
    }
  }

  void watch_wake_fd() noexcept {
    if (io_uring_sq_space_left(&ring_) < 2) return;
    cancel(*io_uring_get_sqe(&ring_), watch_tag_);
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    io_uring_prep_poll_multishot(entry, wake_fd(), POLLIN);
    entry->user_data = watch_tag_ += 2;
    watching_ = true;
  }

  void enter_and_wait(nanos timeout) noexcept {
    __kernel_timespec span{timeout / second, timeout % second};
    io_uring_getevents_arg argument{};
    if (timeout != never) argument.ts = reinterpret_cast<std::uintptr_t>(&span);
    unsigned flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    if (ring_.features & feature_no_iowait) flags |= enter_no_iowait;
    const raw_sleep asleep;
    const int status = io_uring_enter2(static_cast<unsigned>(ring_.ring_fd), 0, 1, flags,
                                       reinterpret_cast<sigset_t*>(&argument), sizeof argument);
    // EBADR tells of a lost completion, but only once, so `reap` goes by the ring's own count.
    if (status < 0 && status != -EBADR) check_failed_wait("io_uring_enter", -status);
  }

  io_uring ring_{};
  std::uint64_t watch_tag_ = 1;
  bool watching_ = false;
  bool notified_ = false;  ///< A `notify` was reaped outside `sleep`, and must end the next one.
};

}  // namespace goro::detail
