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
// The lock guards everything, transfers included. It comes before a reactor's inbox lock.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/operation.hpp>

namespace goro::detail {

/// The work of one I/O call, and how it went.
struct transfer : operation {
  transfer(io_kind what, void* start, std::size_t length, bool all) noexcept
      : data(start), size(length), kind(what), whole(all) {}

  void* data;
  std::size_t size;
  std::size_t count = 0;  ///< Bytes so far, or the descriptor that was accepted.
  std::error_code error;  ///< Before `finished`, why it is being stopped.
  nanos idle_at = never;  ///< When it times out unless it makes progress.
  io_kind kind;
  bool whole;              ///< It goes on until `size` bytes have passed.
  bool started = false;    ///< It has joined its lane.
  bool listening = false;  ///< Its goroutine waits to be woken.
  bool finished = false;

  void wake_owner(detail::outcome how, g_list& woken) noexcept {
    if (std::exchange(listening, false)) wake(*this, how, woken);
  }

  void finish(std::error_code failure, g_list& woken) noexcept {
    error = failure;
    finished = true;
    wake_owner(outcome::done, woken);
  }
};

/// `used`, since a program exports only the state that a library linked to it also has.
[[gnu::used]] GORO_SHARED inline constinit atomic<std::uint64_t> the_last_file_id{0};

class descriptor : public pool::allocated, public counted {
 public:
  enum class role : std::uint8_t { other, tcp_stream, listener };

  class lane : io_request {
   public:
    lane(descriptor& owner, io_kind readiness) noexcept : owner_(owner), readiness_(readiness) {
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

    void watch(waiter& poller) noexcept {
      pollers.push_back(poller);
      advance(*this_thread().proc->io);
    }

    /// Ends `work` with `why`: now if it is not in the kernel, and otherwise when it comes back.
    void stop(transfer& work, std::error_code why, g_list& woken) noexcept {
      if (work.finished || work.error) return;
      work.idle_at = never;
      if (&work == active_) {
        work.error = why;
        recall();
      } else {
        queue_.erase_if_linked(work);
        work.finish(why, woken);
      }
    }

    wait_queue pollers;

   private:
    friend descriptor;
    static constexpr std::size_t largest_request = std::size_t{1} << 30;

    void advance(reactor& io) noexcept {
      if (carrier_) return;
      while (!active_ && !queue_.empty()) {
        transfer* const first = queue_.pop_front();
        if (!first->g->owner->stopped.load(relaxed)) active_ = first;
      }
      if (!active_ && pollers.empty()) return;
      kind = active_ ? active_->kind : readiness_;
      if (active_) {
        data = static_cast<std::byte*>(active_->data) + active_->count;
        size =
            static_cast<std::uint32_t>(std::min(active_->size - active_->count, largest_request));
      }
      carrier_ = &io;
      io.submit(*this);
    }

    void recall() noexcept {
      if (carrier_ && !std::exchange(recalled_, true)) carrier_->post_cancel(*this);
    }

    void absorb(int result, g_list& woken) noexcept {
      const bool again = result == -EAGAIN || result == -EINTR || result == -ECANCELED ||
                         (kind == io_kind::accept && result == -ECONNABORTED);
      wait_first = result == -EAGAIN;
      if (!active_) {
        if (!again) pollers.wake_all(outcome::done, woken);
        return;
      }
      transfer& work = *active_;
      std::error_code failure = work.error;
      if (result < 0) {
        if (!failure && again) return;
        if (!failure) failure = os_error(-result);
      } else if (result == 0 && (kind == io_kind::receive || kind == io_kind::read)) {
        if (!failure) failure = errc::eof;
      } else {
        work.count += static_cast<std::size_t>(result);
        if (!work.whole || work.count == work.size) {
          failure = {};
        } else if (!failure) {
          work.idle_at = owner_.next_idle_deadline();
          return;
        }
      }
      active_ = nullptr;
      wait_first = false;
      work.finish(failure, woken);
    }

    /// The carrier's runtime is stopping, so goroutines of any other must submit for themselves.
    void evacuate(g_list& woken) noexcept {
      if (active_) queue_.push_front(*std::exchange(active_, nullptr));
      for (transfer* work = queue_.front(); work; work = queue_.after(*work)) {
        work->wake_owner(outcome::retry, woken);
      }
      pollers.wake_all(outcome::retry, woken);
    }

    void close(g_list& woken) noexcept {
      if (active_) stop(*active_, errc::closed, woken);
      while (transfer* const work = queue_.pop_front()) work->finish(errc::closed, woken);
      pollers.wake_all(outcome::closed, woken);
      recall();
    }

    descriptor& owner_;
    reactor* carrier_ = nullptr;  ///< Set while the request is in flight.
    transfer* active_ = nullptr;  ///< Null if the request is a poll.
    list<transfer> queue_;
    const io_kind readiness_;
    bool recalled_ = false;
  };

  /// `fd` must not block.
  explicit descriptor(unique_fd fd, role use = role::other) noexcept
      : fd_(std::move(fd)), role_(use) {
    in.fd = out.fd = fd_.get();
    in.file_id = out.file_id = the_last_file_id.fetch_add(1, relaxed) + 1;
    in.tcp = use == role::tcp_stream;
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
  hint<nanos> idle_timeout = never;
  lane in{*this, io_kind::poll_in}, out{*this, io_kind::poll_out};

 private:
  [[nodiscard]] bool quiet() const noexcept { return !in.carrier_ && !out.carrier_; }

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
    if (quiet()) spent = std::move(fd_);
    return quiet();
  }

  void on_completion(lane& which, int result, reactor& from, g_list& woken) noexcept {
    unique_fd spent;
    {
      const operation_guard guard(&lock);
      which.carrier_ = nullptr;
      if (std::exchange(which.recalled_, false)) from.forget_cancel(which);
      which.absorb(result, woken);
      if (from.closing()) {
        which.evacuate(woken);
      } else {
        which.advance(from);
      }
      if (!closed || !quiet()) return;
      spent = std::move(fd_);
      if (!orphaned_) return;
    }
    delete this;
  }

  unique_fd fd_;
  const role role_;
  bool orphaned_ = false;
};

}  // namespace goro::detail
