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

  /// Waits until there is something to read or accept, or an end or an error to report.
  readiness readable() const { return {state(), io_kind::poll_in}; }

  /// From now on, a wait that makes no progress for `span` fails with `std::errc::timed_out`.
  /// Zero turns that off.
  template <class Rep, class Period>
  void set_idle_timeout(std::chrono::duration<Rep, Period> span) const {
    state()->idle_timeout = to_nanos(span) == 0 ? never : to_nanos(span);
  }

  /// The descriptor, which stays goro's, or -1 once it is closed.
  [[nodiscard]] int native_handle() const noexcept { return state_ ? state_->number() : -1; }

  bool operator==(const descriptor_handle&) const = default;

 protected:
  [[nodiscard]] const shared<descriptor>& state() const {
    if (!state_) [[unlikely]]
      throw_panic("goro: use of an I/O handle that was moved from");
    return state_;
  }

 private:
  shared<descriptor> state_;
};

template <io_kind Read, io_kind Write>
class byte_stream : public descriptor_handle {
 public:
  using descriptor_handle::descriptor_handle;

  /// Waits for some bytes, and gives their count, which is never 0. At the end of the stream it
  /// gives `errc::eof`.
  template <input_buffer Buffer>
  some_bytes read(Buffer&& buffer) const {
    const std::span<std::byte> room = room_in(buffer);
    return {state(), Read, room.data(), room.size()};
  }

  /// Fills the buffer. Gives an `io_result`, whose count says how far it got.
  template <input_buffer Buffer>
  all_bytes read_exact(Buffer&& buffer) const {
    return {state(), Read, room_in(buffer)};
  }

  /// Writes all the bytes, never interleaved with another write's. Gives an `io_result`.
  template <output_buffer Bytes>
  all_bytes write(Bytes&& bytes) const {
    return {state(), Write, bytes_of(bytes)};
  }

  /// Waits until a write would make progress.
  readiness writable() const { return {state(), io_kind::poll_out}; }
};

}  // namespace goro::detail
