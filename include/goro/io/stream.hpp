// What sockets and pipes have in common. A handle is cheap to copy and usable from many goroutines.
//
// A buffer must live until its wait ends. In a context that has ended, I/O gives that context's
// error. Bytes that were transferred are always reported.
#pragma once

#include <goro/io/buffer.hpp>
#include <goro/io/io_wait.hpp>

namespace goro::detail {

class descriptor_handle {
 public:
  explicit descriptor_handle(shared<descriptor> state) noexcept : state_(std::move(state)) {}

  /// Ends every wait on it with `errc::closed`, from any thread. The last copy also closes it.
  void close() const noexcept {
    if (state_) state_->close();
  }

  /// From now on, a wait that makes no progress for `span` fails with `std::errc::timed_out`.
  /// Zero turns that off.
  template <class Rep, class Period>
  void set_idle_timeout(std::chrono::duration<Rep, Period> span) const {
    state()->idle_timeout = to_nanos(span) == 0 ? never : to_nanos(span);
  }

  /// The descriptor, which stays goro's, or -1 once it is closed.
  [[nodiscard]] int native_handle() const noexcept { return state_ ? state_->number() : -1; }

  bool operator==(const descriptor_handle&) const = default;

  friend void discard_input_at_close(const descriptor_handle& tcp) {
    tcp.state()->discards_input = true;
  }

 protected:
  [[nodiscard]] const shared<descriptor>& state() const { return not_moved_from(state_); }

 private:
  shared<descriptor> state_;
};

/// Adds reading to a handle.
template <class Handle, io_kind Read>
class reading_end : public Handle {
 public:
  using Handle::Handle;

  /// Waits until there is something to read, or an end or an error to report.
  readiness readable() const { return {this->state(), io_kind::poll_in}; }

  /// Waits for some bytes, and gives their count, which is never 0. At the end of the stream it
  /// gives `errc::eof`.
  template <input_buffer Buffer>
  some_bytes read(Buffer&& buffer) const {
    const std::span<std::byte> room = room_in(buffer);
    return {this->state(), Read, room.data(), room.size()};
  }

  /// Fills the buffer. Gives an `io_result`, whose count says how far it got.
  template <input_buffer Buffer>
  all_bytes read_exact(Buffer&& buffer) const {
    return {this->state(), Read, room_in(buffer)};
  }
};

/// Adds writing to a handle.
template <class Handle, io_kind Write>
class writing_end : public Handle {
 public:
  using Handle::Handle;

  /// Writes all the bytes, never interleaved with another write's. Gives an `io_result`.
  template <output_buffer Bytes>
  all_bytes write(Bytes&& bytes) const {
    return {this->state(), Write, bytes_of(bytes)};
  }

  /// Waits until a write would make progress.
  readiness writable() const { return {this->state(), io_kind::poll_out}; }
};

}  // namespace goro::detail
