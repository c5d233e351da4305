#pragma once

#include <goro/io/buffer.hpp>
#include <goro/io/concepts.hpp>

#include <algorithm>
#include <cstring>
#include <string>

namespace goro {

/// Reads ahead from a `reader`, so that lines and small reads cost few system calls. One goroutine
/// at a time may use it. A wait that fails or is cancelled leaves what it had read in the buffer.
template <reader Reader>
class buffered_reader {
 public:
  static constexpr std::size_t default_capacity = 4096, default_line_limit = std::size_t{64} << 10;

  /// The buffer is allocated by the first read, and grows only while a line must be held whole.
  explicit buffered_reader(Reader source, std::size_t capacity = default_capacity)
      : source_(std::move(source)), capacity_(std::max<std::size_t>(capacity, 1)) {}

  // A copy would deliver the buffered bytes twice.
  buffered_reader(buffered_reader&&) = default;
  buffered_reader& operator=(buffered_reader&&) = default;

  /// Gives the next line without its "\n" or "\r\n". The last line needs neither, and is followed
  /// by `errc::eof`. A line of more than `limit` bytes gives `errc::line_too_long` and stays
  /// unread.
  task<result<std::string>> read_line(std::size_t limit = default_line_limit) {
    for (std::size_t searched = 0;;) {
      const std::size_t newline = buffered().find('\n', searched);
      std::string_view line = buffered().substr(0, newline);
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (line.size() > limit) co_return errc::line_too_long;
      if (newline != std::string_view::npos) co_return take(line.size(), newline + 1);

      searched = buffered().size();
      const result<std::size_t> more = co_await fill();
      if (more.error() == errc::eof && searched > 0) co_return take(line.size(), searched);
      if (!more) co_return more.error();
    }
  }

  /// Gives buffered bytes if there are any, and otherwise waits for some.
  template <detail::input_buffer Buffer>
  task<result<std::size_t>> read(Buffer&& buffer) {
    return read_into(detail::room_in(buffer));
  }

  /// Fills the buffer. Gives an `io_result`, whose count says how far it got.
  template <detail::input_buffer Buffer>
  task<io_result> read_exact(Buffer&& buffer) {
    return detail::read_fully<buffered_reader&>(*this, detail::room_in(buffer));
  }

  /// Waits until `read` would not. It can be a case of `select`.
  auto readable() const
    requires requires(const Reader& source) { source.readable().or_already(true); }
  {
    return source_.readable().or_already(!buffered().empty());
  }

  auto readable()
    requires requires(const Reader& source) { source.readable().or_already(true); }
  {
    give_back_room();
    return std::as_const(*this).readable();
  }

  /// The bytes that have been read ahead, for parsing in place. They stay put until the next wait.
  [[nodiscard]] std::string_view buffered() const noexcept {
    if (storage_.size() < end_) return {};  // It was moved from.
    return {storage_.data() + begin_, end_ - begin_};
  }

  /// Drops the first `count` buffered bytes.
  void consume(std::size_t count) {
    if (count > buffered().size()) {
      detail::throw_panic("goro: buffered_reader::consume of more bytes than are buffered");
    }
    begin_ += count;
  }

  /// Waits for more bytes, adds them to `buffered()` and gives their count. It grows a full buffer,
  /// so the caller sets the limit.
  task<result<std::size_t>> fill() {
    const result<std::size_t> more = co_await source_.read(make_room());
    if (more) end_ += *more;
    co_return more;
  }

  /// The size of the buffer. One that has grown shrinks at the first wait that finds little in it.
  [[nodiscard]] std::size_t capacity() const noexcept {
    return std::max(capacity_, storage_.size());
  }

  [[nodiscard]] Reader& source() noexcept { return source_; }

 private:
  std::string take(std::size_t kept, std::size_t dropped) {
    std::string line(buffered().substr(0, kept));
    begin_ += dropped;
    give_back_room();
    return line;
  }

  task<result<std::size_t>> read_into(std::span<std::byte> room) {
    if (room.empty()) co_return std::errc::invalid_argument;
    give_back_room();
    if (buffered().empty()) {
      if (room.size() >= capacity_) co_return co_await source_.read(room);
      const result<std::size_t> more = co_await fill();
      if (!more) co_return more;
    }
    const std::size_t count = std::min(room.size(), buffered().size());
    std::memcpy(room.data(), buffered().data(), count);
    begin_ += count;
    co_return count;
  }

  void give_back_room() noexcept try {
    const std::string_view kept = buffered();
    if (storage_.size() / 2 <= capacity_ || kept.size() >= capacity_) return;
    std::string smaller(kept.empty() ? 0 : capacity_, '\0');
    end_ = kept.copy(smaller.data(), kept.size());
    begin_ = 0;
    storage_.swap(smaller);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the large buffer will do
  }

  std::span<std::byte> make_room() {
    give_back_room();
    const std::string_view kept = buffered();
    if (begin_ > 0 && !kept.empty()) std::memmove(storage_.data(), kept.data(), kept.size());
    begin_ = 0;
    end_ = kept.size();
    if (end_ == storage_.size()) storage_.resize(std::max(capacity_, 2 * end_));
    return detail::room_in(storage_).subspan(end_);
  }

  Reader source_;
  std::size_t capacity_;
  std::string storage_;
  std::size_t begin_ = 0, end_ = 0;
};

}  // namespace goro
