// A socket or pipe that goroutines share.
//
// Each direction is a lane with one request in the kernel at a time. Transfers queue for the lane
// and keep it until they are complete, so writes never interleave. A completion starts the next
// transfer itself. When none is queued, the lane polls for those who only wait for readiness.
//
// A transfer ends only on its request's own completion, so the kernel never holds a buffer that
// its owner has taken back, and a success that beats a cancellation is kept. The descriptor is
// closed after its last completion, so no request can meet a reused number.
//
// A transfer is carried only by a reactor of its own runtime, which takes it back when it stops.
// When the next in line is another runtime's, the lane stalls: all who wait are told to retry, and
// keep doing so until that one has started its transfer or died.
//
// The lock guards everything, transfers included. It comes before a reactor's inbox lock.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/operation.hpp>

namespace goro::detail {

/// Several buffers to be sent in order. `msg_iov` is the first that has bytes left.
struct gather : msghdr {
  static constexpr std::ptrdiff_t most_in_a_call = 1024;  // IOV_MAX

  /// Leaves out the next `count` bytes. Some must remain.
  void skip(std::size_t count) noexcept {
    for (; count >= msg_iov->iov_len; ++msg_iov) count -= msg_iov->iov_len;
    msg_iov->iov_base = static_cast<std::byte*>(msg_iov->iov_base) + count;
    msg_iov->iov_len -= count;
    msg_iovlen = static_cast<decltype(msg_iovlen)>(std::min(end - msg_iov, most_in_a_call));
  }

  iovec* end;
};

/// The work of one I/O call, and how it went.
struct transfer : operation {
  transfer(io_kind what, void* start, std::size_t length, bool all) noexcept
      : data(start), size(length), kind(what), whole(all) {}

  void* data;  ///< Bytes, a `msghdr`, or if it is `whole`, a `gather`.
  std::size_t size;
  std::size_t count = 0;  ///< Bytes so far, or the descriptor that was accepted.
  std::error_code error;  ///< Before `finished`, why it is being stopped.
  nanos idle_at = never;  ///< When it times out unless it makes progress.
  io_kind kind;
  bool whole;              ///< It goes on until `size` bytes have passed.
  bool started = false;    ///< It has joined its lane.
  bool listening = false;  ///< Its goroutine waits to be woken.
  bool finished = false;

  [[nodiscard]] void* rest() const noexcept {
    return kind == io_kind::send_message ? data : static_cast<std::byte*>(data) + count;
  }

  void wake_owner(detail::outcome how, g_list& woken) noexcept {
    if (std::exchange(listening, false)) wake(*this, how, woken);
  }

  void finish(std::error_code failure, g_list& woken) noexcept {
    error = failure;
    finished = true;
    wake_owner(outcome::done, woken);
  }
};

/// A wait for readiness alone.
struct poller : operation {
  std::error_code error;
};

/// `used`, since a program exports only the state that a library linked to it also has.
[[gnu::used]] GORO_SHARED inline constinit atomic<std::uint64_t> the_last_file_id{0};

class descriptor : public pool::allocated, public counted {
 public:
  enum class role : std::uint8_t {
    other,
    tcp_stream,
    listener,   ///< One that goro made, so that no other process is using it.
    duplicate,  ///< A copy of somebody else's descriptor, which is only polled.
  };

  class lane : io_request {
   public:
    explicit lane(descriptor& owner) noexcept : owner_(owner) {
      complete = [](io_request& self, int result, reactor& from, g_list& woken) noexcept {
        static_cast<lane&>(self).owner_.on_completion(static_cast<lane&>(self), result, from,
                                                      woken);
      };
    }

    /// Queues `work` unless it has been, and gets the lane going on the caller's P.
    void join(transfer& work) noexcept {
      if (!std::exchange(work.started, true)) queue_.push_back(work);
      advance(*this_thread().proc->io);
    }

    /// Tries for a connection or a datagram with a plain system call. Through the reactor, a busy P
    /// would pass only one in each round, however many were waiting. A lane that keeps finding
    /// nothing tries only now and then.
    void try_now(transfer& work, g_list& woken) noexcept {
      if (carrier_ || !queue_.empty()) return;
      if (tries_to_skip_ > 0) return void(--tries_to_skip_);
      aim_at(work);
      const int result = perform(*this);
      if (dry && result == -EAGAIN) tries_to_skip_ = 7;
      dry = result == -EAGAIN;
      if (dry || result == -EINTR || result == -ECONNABORTED) return;
      work.count = static_cast<std::size_t>(std::max(result, 0));
      work.finish(result < 0 ? os_error(-result) : std::error_code(), woken);
    }

    void watch(poller& waiting) noexcept {
      pollers_.push_back(waiting);
      advance(*this_thread().proc->io);
    }

    /// Ends `work` with `why`: now if it is not in the kernel, and otherwise when it comes back.
    void stop(transfer& work, std::error_code why, g_list& woken) noexcept {
      if (work.finished || work.error) return;
      if (&work == active_) {
        work.error = why;
        recall();
      } else {
        queue_.erase_if_linked(work);
        work.finish(why, woken);
      }
    }

    /// When a waiter whose own limit is `until` must look again.
    [[nodiscard]] nanos next_look(nanos until) const noexcept {
      const bool stalled = !carrier_ && !queue_.empty();
      return stalled ? std::min(until, now() + millisecond) : until;
    }

    void unwatch(poller& waiting) noexcept { pollers_.erase_if_linked(waiting); }

    /// No transfer is idle before this, since the one ahead of it made progress.
    [[nodiscard]] nanos busy_until() const noexcept { return busy_until_; }

   private:
    friend descriptor;
    static constexpr std::size_t largest_request = std::size_t{1} << 30;

    void aim_at(const transfer& work) noexcept {
      kind = work.kind;
      data = work.rest();
      size = static_cast<std::uint32_t>(std::min(work.size - work.count, largest_request));
    }

    /// False if the lane has stalled.
    bool advance(reactor& io) noexcept {
      if (carrier_) return true;
      while (!active_ && !queue_.empty()) {
        const g_owner* const runtime = queue_.front()->g->owner;
        if (runtime->stopped.load(relaxed)) {
          queue_.pop_front();
        } else if (runtime == this_thread().sched) {
          active_ = queue_.pop_front();
        } else {
          return false;
        }
      }
      if (!active_ && pollers_.empty()) return true;
      kind = this == &owner_.in ? io_kind::poll_in : io_kind::poll_out;
      if (active_) aim_at(*active_);
      carrier_ = &io;
      io.submit(*this);
      return true;
    }

    /// Linux 6.1 gives one -EFAULT for a request whose thread has ended. A bad buffer gives two.
    bool asks_for_retry(int result) noexcept {
      faulted_ = result == -EFAULT && !faulted_;
      return faulted_ || result == -EAGAIN || result == -EINTR || result == -ECANCELED ||
             (kind == io_kind::accept && result == -ECONNABORTED);
    }

    void recall() noexcept {
      if (carrier_ && !std::exchange(recalled_, true)) carrier_->post_cancel(*this);
    }

    void absorb(int result, g_list& woken) noexcept {
      const bool again = asks_for_retry(result);
      wait_first = result == -EAGAIN;
      if (!active_) {
        if (!again) answer_pollers(result, woken);
        return;
      }
      transfer& work = *active_;
      std::error_code failure = work.error;
      if (result < 0) {
        if (!failure && again) return;
        // The kernel tells of a reset only once, so that outranks a cancellation.
        if (!again && !owner_.closed) failure = os_error(-result);
      } else if (result == 0 && (kind == io_kind::receive || kind == io_kind::read)) {
        if (!failure) failure = errc::eof;
      } else {
        work.count += static_cast<std::size_t>(result);
        if (!work.whole || work.count == work.size) {
          failure = {};
        } else if (!failure) {
          busy_until_ = owner_.next_idle_deadline();
          if (kind == io_kind::send_message) {
            static_cast<gather*>(data)->skip(static_cast<std::size_t>(result));
          }
          return;
        }
      }
      active_ = nullptr;
      wait_first = false;
      busy_until_ = failure || queue_.empty() ? 0 : owner_.next_idle_deadline();
      work.finish(failure, woken);
    }

    /// The kernel may have had no memory to watch with, which must not pass for readiness.
    void answer_pollers(int result, g_list& woken) noexcept {
      while (waiter* const first = pollers_.pop_front()) {
        if (result < 0) static_cast<poller*>(first)->error = os_error(-result);
        wake(*first, outcome::done, woken);
      }
    }

    /// This reactor can carry no more, so those who wait must submit for themselves.
    void evacuate(g_list& woken) noexcept {
      if (active_) queue_.push_front(*std::exchange(active_, nullptr));
      for (transfer* work = queue_.front(); work; work = queue_.after(*work)) {
        work->wake_owner(outcome::retry, woken);
      }
      pollers_.wake_all(outcome::retry, woken);
    }

    void close(g_list& woken) noexcept {
      if (active_) stop(*active_, errc::closed, woken);
      while (transfer* const work = queue_.pop_front()) work->finish(errc::closed, woken);
      pollers_.wake_all(outcome::closed, woken);
      recall();
    }

    bool recalled_ = false;
    bool faulted_ = false;
    std::uint8_t tries_to_skip_ = 0;
    descriptor& owner_;
    reactor* carrier_ = nullptr;  ///< Set while the request is in flight.
    transfer* active_ = nullptr;  ///< Null if the request is a poll.
    list<transfer> queue_;
    wait_queue pollers_;
    nanos busy_until_ = 0;
  };

  /// `fd` must not block, unless it is only polled.
  explicit descriptor(unique_fd&& fd, role use = role::other) noexcept
      : fd_(std::move(fd)), role_(use) {
    in.fd = out.fd = fd_.get();
    in.file_id = out.file_id = the_last_file_id.fetch_add(1, relaxed) + 1;
    in.tcp = use == role::tcp_stream;
    in.duplicate = out.duplicate = use == role::duplicate;
  }

  /// A poll that nobody waits for may still be in flight. Then its completion frees the object.
  static void destroy(descriptor* self) noexcept {
    if (self->shut(true)) delete self;
  }

  /// Ends every wait with `errc::closed`. A second call does nothing.
  void close() noexcept { shut(false); }

  /// Calls `fn(fd)`, a short system call, so that a close cannot come in between.
  template <class Fn>
  result<> with_fd(Fn fn) noexcept {
    const spin_guard guard(lock);
    if (closed) return errc::closed;
    return fn(fd_.get()) < 0 ? os_error() : std::error_code();
  }

  [[nodiscard]] int number() const noexcept { return closed ? -1 : in.fd; }

  [[nodiscard]] nanos next_idle_deadline() const noexcept {
    return idle_timeout == never ? never : saturating_add(now(), idle_timeout);
  }

  [[nodiscard]] lane& lane_for(io_kind kind) noexcept {
    return kind <= io_kind::poll_in ? in : out;
  }

  spin_lock lock;
  hint<bool> closed;
  hint<bool> discards_input;  ///< Closing TCP with input unread would drop its unsent output.
  hint<nanos> idle_timeout = never;
  hint<nanos> accept_after;  ///< Set when an accept finds the process out of descriptors.
  lane in{*this}, out{*this};

 private:
  [[nodiscard]] bool quiet() const noexcept { return !in.carrier_ && !out.carrier_; }

  unique_fd take_for_closing() noexcept {
    // Not through libc, whose checks would object to the null buffer that MSG_TRUNC allows.
    if (fd_ && discards_input) {
      syscall(SYS_recvfrom, fd_.get(), nullptr, 1L << 20, MSG_TRUNC | MSG_DONTWAIT, nullptr,
              nullptr);
    }
    return std::move(fd_);
  }

  /// True if no request is in flight.
  bool shut(bool last_handle) noexcept {
    unique_fd spent;  // Closed after the unlock.
    waking woken;
    const operation_guard guard(&lock);
    orphaned_ = last_handle;
    if (!closed) {
      closed = true;
      in.close(woken);
      out.close(woken);
      // Free the port now, though the descriptor must wait for its accept to come back.
      if (role_ == role::listener && !quiet()) ::shutdown(fd_.get(), SHUT_RDWR);
    }
    if (quiet()) spent = take_for_closing();
    return quiet();
  }

  void on_completion(lane& which, int result, reactor& from, g_list& woken) noexcept {
    unique_fd spent;
    {
      const operation_guard guard(&lock);
      which.carrier_ = nullptr;
      if (std::exchange(which.recalled_, false)) from.forget_cancel(which);
      which.absorb(result, woken);
      if (from.closing() || !which.advance(from)) which.evacuate(woken);
      if (!closed || !quiet()) return;
      spent = take_for_closing();
      if (!orphaned_) return;
    }
    delete this;
  }

  unique_fd fd_;
  const role role_;
  bool orphaned_ = false;
};

/// If this throws, `fd` is still the caller's.
inline shared<descriptor> share_descriptor(unique_fd&& fd,
                                           descriptor::role use = descriptor::role::other) {
  refuse_real_io();
  return shared<descriptor>(new descriptor(std::move(fd), use));
}

/// For polling a descriptor that is not goro's. A poll can outlast its wait, so it goes to a copy,
/// and the owner may close the original at any time.
inline result<shared<descriptor>> duplicate_descriptor(int fd) {
  unique_fd copy(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!copy) return os_error();
  return share_descriptor(std::move(copy), descriptor::role::duplicate);
}

}  // namespace goro::detail
