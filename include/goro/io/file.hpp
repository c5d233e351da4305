// Files, and the standard streams. A handle is cheap to copy and usable from many goroutines.
//
// A buffer must live until its wait ends. Cancelling or closing ends a wait on a terminal or a
// pipe, but lets a disk operation that has started finish, and its result is given.
#pragma once

#include <goro/io/buffer.hpp>
#include <goro/io/open_file.hpp>

#include <string>

namespace goro {
namespace detail {

/// A copy of anything that names a file: a string, a view or a `std::filesystem::path`.
struct path_text {
  template <class Path>
    requires std::constructible_from<std::string, const Path&>
  path_text(const Path& path) : text(path) {}  // NOLINT(modernize-pass-by-value): any type

  std::string text;
};

/// O_NONBLOCK keeps a FIFO or a lease from holding the call up, out of reach of cancellation.
GORO_ON_DEMAND
task<result<shared<open_file>>> open_path(std::string path, int flags, mode_t permissions) {
  if (path.find('\0') != std::string::npos) co_return std::errc::invalid_argument;
  io_request request;
  request.kind = io_kind::open;
  request.data = path.data();
  request.size = static_cast<std::uint32_t>(flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  request.offset = permissions;
  for (;;) {
    if (const std::error_code ended = scope_error()) co_return ended;
    const int outcome = co_await perform_on_disk(request);
    if (outcome >= 0) {
      unique_fd fd(outcome);
      auto file = open_file::from(fd.get(), open_file::origin::opened);
      if (file) fd.release();
      co_return file;
    }
    struct stat status{};
    const bool no_reader_yet =
        outcome == -ENXIO && stat(path.c_str(), &status) == 0 && S_ISFIFO(status.st_mode);
    if (!no_reader_yet && outcome != -EAGAIN) co_return error_of(outcome);
    (void)co_await retry_pause();
  }
}

}  // namespace detail

class file {
 public:
  enum class mode : int {  // NOLINT(performance-enum-size): the system's flags
    read = O_RDONLY,
    write = O_WRONLY | O_CREAT | O_TRUNC,    ///< Creates it, or empties it.
    append = O_WRONLY | O_CREAT | O_APPEND,  ///< Creates it if need be.
    read_write = O_RDWR | O_CREAT,           ///< Creates it if need be, and keeps its contents.
    create_new = O_RDWR | O_CREAT | O_EXCL,  ///< Fails if it exists.
  };

  /// A new file gets `permissions`, less the umask. Opening a FIFO to write waits for a reader.
  GORO_ON_DEMAND
  static task<result<file>> open(detail::path_text path, mode how = mode::read,
                                 mode_t permissions = 0666) {
    return open(std::move(path), static_cast<int>(how), permissions);
  }

  /// The same with the flags of open(2).
  GORO_ON_DEMAND
  static task<result<file>> open(detail::path_text path, int flags, mode_t permissions = 0666) {
    auto state = co_await detail::open_path(std::move(path.text), flags, permissions);
    if (!state) co_return state.error();
    co_return file(std::move(*state));
  }

  /// Takes over a descriptor of any kind, and leaves its flags alone. On failure it is not taken.
  static result<file> adopt(int fd) {
    auto state = detail::open_file::from(fd, detail::open_file::origin::adopted);
    if (!state) return state.error();
    return file(std::move(*state));
  }

  explicit file(detail::shared<detail::open_file> state) noexcept : state_(std::move(state)) {}

  /// Reads some bytes and gives their count, which is never 0. At the end it gives `errc::eof`.
  template <detail::input_buffer Buffer>
  task<result<std::size_t>> read(Buffer&& buffer) const {
    return read_into<result<std::size_t>>(detail::room_in(buffer), detail::current_position);
  }

  /// Fills the buffer. Gives an `io_result`, whose count says how far it got.
  template <detail::input_buffer Buffer>
  task<io_result> read_exact(Buffer&& buffer) const {
    return read_into<io_result>(detail::room_in(buffer), detail::current_position);
  }

  /// Writes all the bytes, never interleaved with another write through this handle or its copies.
  template <detail::output_buffer Bytes>
  task<io_result> write(Bytes&& bytes) const {
    return write_all(detail::bytes_of(bytes), detail::current_position);
  }

  /// Reads from `offset` and leaves the position alone, so any number may run at once. The count is
  /// short only if the end of the file or an error comes first, and the next call then gives that.
  template <detail::input_buffer Buffer>
  task<result<std::size_t>> read_at(Buffer&& buffer, std::integral auto offset) const {
    return read_into<result<std::size_t>>(detail::room_in(buffer), checked(offset));
  }

  template <detail::output_buffer Bytes>
  task<io_result> write_at(Bytes&& bytes, std::integral auto offset) const {
    return write_all(detail::bytes_of(bytes), checked(offset));
  }

  /// Waits until what has been written is on the disk.
  GORO_ON_DEMAND
  task<result<>> sync() const { return sync_file(state()); }

  GORO_ON_DEMAND
  task<result<std::uint64_t>> size() const { return size_of(state()); }

  /// For a terminal or a pipe, these wait as a socket's do. A regular file is always ready.
  detail::readiness readable() const { return state()->ready_for(detail::io_kind::poll_in); }
  detail::readiness writable() const { return state()->ready_for(detail::io_kind::poll_out); }

  /// Later calls give `errc::closed`. The last copy also closes it.
  void close() const noexcept {
    if (state_) state_->close();
  }

  /// The descriptor, which stays goro's, or -1 once it is closed.
  [[nodiscard]] int native_handle() const noexcept {
    return state_ && !state_->closed() ? state_->fd : -1;
  }

  bool operator==(const file&) const = default;

 private:
  using handle = detail::shared<detail::open_file>;

  [[nodiscard]] const handle& state() const { return detail::not_moved_from(state_); }

  /// An offset out of range becomes one that the kernel refuses.
  static std::int64_t checked(auto offset) noexcept {
    const bool valid = std::cmp_greater_equal(offset, 0) && std::in_range<std::int64_t>(offset);
    return valid ? static_cast<std::int64_t>(offset) : detail::current_position - 1;
  }

  GORO_ON_DEMAND
  task<io_result> write_all(std::span<const std::byte> bytes, std::int64_t offset) const {
    return detail::open_file::transfer<io_result>(
        state(), detail::io_kind::write, {const_cast<std::byte*>(bytes.data()), bytes.size()},
        offset);
  }

  template <class Result>
  task<Result> read_into(std::span<std::byte> room, std::int64_t offset) const {
    return detail::open_file::transfer<Result>(state(), detail::io_kind::read, room, offset);
  }

  GORO_ON_DEMAND
  static task<result<>> sync_file(handle target) {
    const detail::open_file::pin open(*target);
    if (!open) co_return errc::closed;
    if (const std::error_code ended = detail::scope_error()) co_return ended;
    detail::io_request request;
    request.kind = detail::io_kind::sync;
    request.fd = target->fd;
    const int outcome = co_await detail::perform_on_disk(request);
    co_return detail::error_of(outcome);
  }

  /// An open file's inode is in memory, so there is nothing to wait for.
  GORO_ON_DEMAND
  static task<result<std::uint64_t>> size_of(handle target) {
    const detail::open_file::pin open(*target);
    if (!open) co_return errc::closed;
    struct stat status{};
    if (fstat(target->fd, &status) != 0) co_return detail::os_error();
    co_return static_cast<std::uint64_t>(status.st_size);
  }

  handle state_;
};

/// Reads to the end, whatever size the file claims. One of more than `limit` bytes gives
/// `std::errc::file_too_large`.
GORO_ON_DEMAND
task<result<std::string>> read_file(detail::path_text path, std::size_t limit = SIZE_MAX) {
  const result<file> source = co_await file::open(std::move(path));
  if (!source) co_return source.error();
  const result<std::uint64_t> claimed = co_await source->size();
  if (claimed.value_or(0U) > limit) co_return std::errc::file_too_large;
  std::string text(claimed.value_or(0U) + 512, '\0');
  for (std::size_t count = 0;; text.resize(2 * count)) {
    const io_result more = co_await source->read_exact(std::span(text).subspan(count));
    count += more.count();
    if (count > limit) co_return std::errc::file_too_large;
    if (more) continue;
    if (more.error() != errc::eof) co_return more.error();
    text.resize(count);
    co_return text;
  }
}

namespace detail {

GORO_ON_DEMAND
task<result<>> write_path(path_text path, std::span<const std::byte> bytes, mode_t permissions) {
  const result<file> sink = co_await file::open(std::move(path), file::mode::write, permissions);
  if (!sink) co_return sink.error();
  const io_result written = co_await sink->write(bytes);
  co_return written.error();
}

inline file standard_stream(int fd) {
  auto state = open_file::from(fd, open_file::origin::borrowed);
  if (!state) throw std::system_error(state.error(), "goro could not use a standard stream");
  return file(std::move(*state));
}

}  // namespace detail

/// Creates or empties the file, and writes the bytes. It does not `sync`.
template <detail::output_buffer Bytes>
task<result<>> write_file(detail::path_text path, Bytes&& bytes, mode_t permissions = 0666) {
  return detail::write_path(std::move(path), detail::bytes_of(bytes), permissions);
}

/// Each call gives a new handle, which bypasses stdio's buffers. The descriptor may be a terminal,
/// a pipe, a socket or a file. Its flags are left alone, and closing the handle leaves it open.
inline file standard_input() { return detail::standard_stream(STDIN_FILENO); }
inline file standard_output() { return detail::standard_stream(STDOUT_FILENO); }
inline file standard_error() { return detail::standard_stream(STDERR_FILENO); }

}  // namespace goro
