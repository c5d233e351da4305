// I/O on a descriptor, as operations. Each keeps the descriptor alive, and gives errors as values.
#pragma once

#include <goro/io/descriptor.hpp>
#include <goro/sync/selectable.hpp>

namespace goro::detail {

/// It is not a case of `select`, since the kernel may finish it after another case has won.
class transfer_wait : public transfer {
 public:
  static constexpr bool timed = true, retries = true, interruptible = true;

  transfer_wait(shared<descriptor> on, io_kind what, void* start, std::size_t length,
                bool all) noexcept
      : transfer(what, start, length, all), descriptor_(std::move(on)) {}

  [[nodiscard]] spin_lock* lock() const noexcept { return &descriptor_->lock; }
  [[nodiscard]] nanos deadline() const noexcept { return idle_at; }

  detail::outcome poll(g_list& woken) noexcept {
    if (finished) return outcome::done;
    if (started) {
      if (has_passed(idle_at)) interrupt(os_error(ETIMEDOUT), woken);
    } else if (descriptor_->closed) {
      finish(errc::closed, woken);
    } else if (whole && size == 0) {
      finish({}, woken);
    } else if (size == 0 && (kind == io_kind::receive || kind == io_kind::read)) {
      finish(os_error(EINVAL), woken);  // It could not be told from the end of the stream.
    } else {
      idle_at = descriptor_->next_idle_deadline();
    }
    return finished ? outcome::done : outcome::pending;
  }

  void enlist() noexcept {
    listening = true;
    descriptor_->lane_for(kind).join(*this);
  }

  /// It keeps its place in the lane: the goroutine always comes back to it.
  void delist(g_list&) noexcept { listening = false; }

  void interrupt(std::error_code why, g_list& woken) noexcept {
    descriptor_->lane_for(kind).stop(*this, why, woken);
  }

 protected:
  /// Gives the count and the error, and leaves the operation as if it were new.
  io_result take() noexcept {
    started = finished = false;
    return io_result(std::exchange(count, 0), std::exchange(error, {}));
  }

 private:
  shared<descriptor> descriptor_;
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

/// Waits until a read or a write would not block. It transfers nothing, so it can be a case.
class [[GORO_AWAITABLE]] readiness : public operation, public selectable<readiness> {
 public:
  static constexpr bool retries = true, gives_errors = true;

  readiness(shared<descriptor> of, io_kind which) noexcept
      : descriptor_(std::move(of)), kind_(which) {}

  /// For a layer with a buffer of its own: if `buffered`, the wait is over at once.
  readiness or_already(bool buffered) && noexcept {
    already_ = already_ || buffered;
    return std::move(*this);
  }

  [[nodiscard]] spin_lock* lock() const noexcept { return &descriptor_->lock; }

  detail::outcome poll(g_list&) const noexcept {
    if (already_) return outcome::done;
    if (descriptor_->closed) return outcome::closed;
    io_request probe;
    probe.fd = descriptor_->number();
    probe.kind = kind_;
    const int events = perform(probe);
    return events == -EAGAIN || events == -EINTR ? outcome::pending : outcome::done;
  }

  void enlist() noexcept { descriptor_->lane_for(kind_).watch(*this); }
  void delist(g_list&) noexcept { descriptor_->lane_for(kind_).pollers.erase_if_linked(*this); }

  [[nodiscard]] goro::result<> result() const noexcept {
    if (outcome == outcome::closed) return errc::closed;
    return {};
  }

 private:
  shared<descriptor> descriptor_;
  io_kind kind_;
  bool already_ = false;
};

}  // namespace goro::detail
