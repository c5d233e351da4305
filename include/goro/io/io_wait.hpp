// I/O on a descriptor, as operations. Each keeps the descriptor alive, and gives errors as values.
#pragma once

#include <goro/io/descriptor.hpp>
#include <goro/sync/sleep.hpp>

namespace goro::detail {

/// It is not a case of `select`, since the kernel may finish it after another case has won.
class transfer_wait : public transfer {
 public:
  static constexpr const char* waits_for = "I/O";
  static constexpr bool timed = true, retries = true, interruptible = true;

  transfer_wait(shared<descriptor> on, io_kind what, void* start, std::size_t length,
                bool all) noexcept
      : transfer(what, start, length, all), descriptor_(std::move(on)) {}

  [[nodiscard]] spin_lock* lock() const noexcept { return &descriptor_->lock; }
  [[nodiscard]] nanos deadline() const noexcept { return lane().next_look(idle_deadline()); }

  detail::outcome poll(g_list& woken, bool try_now = false) noexcept {
    if (finished) return outcome::done;
    if (started) {
      if (has_passed(idle_deadline())) interrupt(os_error(ETIMEDOUT), woken);
    } else if (descriptor_->closed) {
      finish(errc::closed, woken);
    } else if (whole && size == 0) {
      finish({}, woken);
    } else if (size == 0 && (kind == io_kind::receive || kind == io_kind::read)) {
      finish(os_error(EINVAL), woken);  // It could not be told from the end of the stream.
    } else {
      if (try_now) lane().try_now(*this, woken);
      if (!finished) idle_at = descriptor_->next_idle_deadline();
    }
    return finished ? outcome::done : outcome::pending;
  }

  void enlist() noexcept {
    listening = true;
    lane().join(*this);
  }

  /// It keeps its place in the lane: the goroutine always comes back to it.
  void delist(g_list&) noexcept { listening = false; }

  void interrupt(std::error_code why, g_list& woken) noexcept { lane().stop(*this, why, woken); }

 protected:
  /// Gives the count and the error, and leaves the operation as if it were new.
  io_result take() noexcept {
    started = finished = false;
    return io_result(std::exchange(count, 0), std::exchange(error, {}));
  }

  shared<descriptor> descriptor_;

 private:
  [[nodiscard]] descriptor::lane& lane() const noexcept { return descriptor_->lane_for(kind); }

  [[nodiscard]] nanos idle_deadline() const noexcept {
    return error ? never : std::max(idle_at, lane().busy_until());
  }
};

/// One system call's worth.
class [[GORO_AWAITABLE]] some_bytes : public transfer_wait {
 public:
  some_bytes(shared<descriptor> on, io_kind what, void* start, std::size_t length) noexcept
      : transfer_wait(std::move(on), what, start, length, false) {}

  goro::result<std::size_t> result() noexcept {
    const io_result done = take();
    if (!done) return done.error();
    return done.count();
  }
};

class [[GORO_AWAITABLE]] all_bytes : public transfer_wait {
 public:
  all_bytes(shared<descriptor> on, io_kind what, std::span<const std::byte> bytes) noexcept
      : transfer_wait(std::move(on), what, const_cast<std::byte*>(bytes.data()), bytes.size(),
                      true) {}

  io_result result() noexcept { return take(); }
};

/// Sends several buffers as one write. `Parts` is a container of `iovec`s.
template <class Parts>
class [[GORO_AWAITABLE]] gathered_bytes : public transfer_wait {
 public:
  gathered_bytes(shared<descriptor> on, Parts parts) noexcept
      : transfer_wait(std::move(on), io_kind::send_message, nullptr, 0, true),
        parts_(std::move(parts)) {}

  /// An operation may be moved until it is first polled, so only then can it point into itself.
  detail::outcome poll(g_list& woken) noexcept {
    if (!started) {
      size = 0;
      for (const iovec& part : parts_) size += part.iov_len;
      message_.msg_iov = parts_.data();
      message_.end = parts_.data() + parts_.size();
      data = &message_;
      if (size > 0) message_.skip(0);
    }
    return transfer_wait::poll(woken);
  }

  io_result result() noexcept { return take(); }

 private:
  Parts parts_;
  gather message_{};
};

/// Waits until a read or a write would not block. It transfers nothing, so it can be a case.
class [[GORO_AWAITABLE]] readiness : public poller, public selectable<readiness> {
 public:
  static constexpr const char* waits_for = "a descriptor to be ready";
  static constexpr bool timed = true, retries = true, gives_errors = true;

  readiness(shared<descriptor> of, io_kind which) noexcept
      : descriptor_(std::move(of)), idle_at_(descriptor_->next_idle_deadline()), kind_(which) {}

  /// One that is over at once, with `error` if there is one.
  explicit readiness(std::error_code failure) noexcept : already_(true) { error = failure; }

  /// For a layer with a buffer of its own: if `buffered`, the wait is over at once.
  readiness or_already(bool buffered) && noexcept {
    already_ = already_ || buffered;
    return std::move(*this);
  }

  [[nodiscard]] spin_lock* lock() const noexcept { return already_ ? nullptr : &descriptor_->lock; }
  [[nodiscard]] nanos deadline() const noexcept { return lane().next_look(idle_at_); }

  detail::outcome poll(g_list&) noexcept {
    if (already_) return outcome::done;
    if (descriptor_->closed) return outcome::closed;
    io_request probe;
    probe.fd = descriptor_->number();
    probe.kind = kind_;
    const int events = perform(probe);
    const bool unready = events == -EAGAIN || events == -EINTR;
    error = events >= 0 || unready ? std::error_code() : os_error(-events);
    if (!unready) return outcome::done;
    if (!has_passed(idle_at_)) return outcome::pending;
    error = os_error(ETIMEDOUT);
    return outcome::done;
  }

  void enlist() noexcept { lane().watch(*this); }
  void delist(g_list&) noexcept { lane().unwatch(*this); }

  [[nodiscard]] goro::result<> result() const noexcept {
    if (outcome == outcome::closed) return errc::closed;
    return error;
  }

 private:
  [[nodiscard]] descriptor::lane& lane() const noexcept { return descriptor_->lane_for(kind_); }

  shared<descriptor> descriptor_;
  nanos idle_at_ = never;
  io_kind kind_ = io_kind::poll_in;
  bool already_ = false;
};

template <class State>
const shared<State>& not_moved_from(const shared<State>& state) {
  if (!state) [[unlikely]]
    throw_panic("goro: use of an I/O handle that was moved from");
  return state;  // NOLINT(bugprone-return-const-ref-from-parameter): it is always a member
}

/// The error of the running goroutine's scope, if that has ended.
inline std::error_code scope_error() noexcept {
  cancel_scope* const scope = this_thread().current->scope;
  return scope && has_ended(*scope) ? error_for(scope->reason()) : std::error_code();
}

/// A short sleep before another try at something that cannot be polled for.
class [[GORO_AWAITABLE]] retry_pause : public sleep_wait {
 public:
  static constexpr bool gives_errors = true;
  static constexpr nanos length = 5 * millisecond;

  retry_pause() noexcept : sleep_wait(now() + length) {}
  static goro::result<> result() noexcept { return {}; }
};

}  // namespace goro::detail
