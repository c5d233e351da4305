#pragma once

#include <goro/io/buffer.hpp>
#include <goro/io/concepts.hpp>

#include <string>

namespace goro {

/// Gathers small writes for a `writer`. One goroutine at a time may use it. A destructor cannot
/// wait, so what has not been flushed by then is dropped.
///
/// A wait that fails or is cancelled leaves the unwritten bytes in the buffer for the next `flush`.
template <writer Writer>
class buffered_writer {
 public:
  static constexpr std::size_t default_capacity = 4096;

  explicit buffered_writer(Writer sink, std::size_t capacity = default_capacity)
      : sink_(std::move(sink)), capacity_(capacity) {}

  // A copy would write the buffered bytes twice.
  buffered_writer(buffered_writer&&) = default;
  buffered_writer& operator=(buffered_writer&&) = default;

  /// Takes all the bytes, and waits only if they do not fit. Gives an `io_result`, whose count is
  /// of those that were buffered or written.
  template <detail::output_buffer Bytes>
  task<io_result> write(Bytes&& bytes) {
    return write_bytes(detail::bytes_of(bytes));
  }

  /// Buffers the bytes without waiting, even past the capacity.
  template <detail::output_buffer Bytes>
  void append(Bytes&& bytes) {
    const std::span<const std::byte> raw = detail::bytes_of(bytes);
    storage_.append(reinterpret_cast<const char*>(raw.data()), raw.size());
  }

  /// Writes out the buffer. Gives an `io_result`.
  task<io_result> flush() {
    if (storage_.empty()) co_return io_result();
    const io_result written = co_await sink_.write(detail::bytes_of(storage_));
    storage_.erase(0, written.count());
    if (storage_.capacity() > 2 * capacity_ + kept_surplus) storage_.shrink_to_fit();
    co_return written;
  }

  /// The bytes that wait for a flush.
  [[nodiscard]] std::string_view buffered() const noexcept { return storage_; }

  [[nodiscard]] Writer& sink() noexcept { return sink_; }

 private:
  static constexpr std::size_t kept_surplus = std::size_t{64} << 10;  ///< After a large `append`.

  task<io_result> write_bytes(std::span<const std::byte> bytes) {
    if (storage_.size() + bytes.size() > capacity_) {
      const io_result flushed = co_await flush();
      if (!flushed) co_return flushed.error();
      if (bytes.size() >= capacity_) co_return co_await sink_.write(bytes);
    }
    append(bytes);
    co_return io_result(bytes.size());
  }

  Writer sink_;
  std::size_t capacity_;
  std::string storage_;
};

}  // namespace goro
