// What a `file` handle refers to, and the transfers on it.
//
// A regular file is read inline while its data is in memory, and otherwise as disk.hpp says. A
// small write to the page cache is inline too: most file systems make a ring pass it to a kernel
// thread, at ten times the cost. If it does block, the P is handed on as for any other call. Any
// other kind is a stream, such as a terminal or a FIFO, whose descriptor may block and may be
// shared with other processes. Its transfers wait for readiness, which can be cancelled, and then
// take only what needs no waiting.
//
// Each transfer pins the descriptor, and so does the file until it is closed. The last to unpin
// closes it, so no call can meet a reused number.
#pragma once

#include <goro/io/disk.hpp>
#include <goro/sync/mutex.hpp>

#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <climits>

namespace goro::detail {

class open_file : public pool::allocated, public counted {
 public:
  enum class origin : std::uint8_t {
    opened,    ///< By goro, with O_NONBLOCK.
    adopted,   ///< Its flags and position may be shared with others.
    borrowed,  ///< As `adopted`, and it is never closed.
  };

  /// On failure `fd` is still the caller's.
  static result<shared<open_file>> from(int fd, origin how) {
    struct stat status{};
    if (fstat(fd, &status) != 0) return os_error();
    shared<descriptor> poller;
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode) && !S_ISDIR(status.st_mode)) {
      result<shared<descriptor>> copy = duplicate_descriptor(fd);
      if (!copy) return copy.error();
      poller = std::move(*copy);
    } else if (how == origin::opened) {
      fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);  // A ring would not wait for it.
    }
    return shared<open_file>(new open_file(fd, how, std::move(poller)));
  }

  open_file(const open_file&) = delete;
  open_file& operator=(const open_file&) = delete;
  ~open_file() { close(); }

  /// False once the file is closed.
  class pin {
   public:
    explicit pin(open_file& file) noexcept : file_(file), held_(file.try_pin()) {}
    pin(const pin&) = delete;
    pin& operator=(const pin&) = delete;
    ~pin() {
      if (held_) file_.unpin();
    }
    explicit operator bool() const noexcept { return held_; }

   private:
    open_file& file_;
    bool held_;
  };

  void close() noexcept {
    if (pins_.fetch_or(closed_bit, relaxed) & closed_bit) return;
    if (poller_) poller_->close();
    unpin();
  }

  [[nodiscard]] bool closed() const noexcept { return (pins_.load(relaxed) & closed_bit) != 0; }

  readiness ready_for(io_kind poll) const noexcept {
    if (poller_) return {poller_, poll};
    return readiness(closed() ? errc::closed : std::error_code());
  }

  /// Gives an `io_result`, or for a plain read a `result` of the count. Only a plain read at the
  /// current position stops short of `bytes`. Transfers at the current position take turns.
  template <class Result>
  static task<Result> transfer(shared<open_file> file, io_kind kind, std::span<std::byte> bytes,
                               std::int64_t offset) {
    constexpr bool plain_read = !std::is_same_v<Result, io_result>;
    const pin open(*file);
    if (!open) co_return make_error_code(errc::closed);
    if (plain_read && bytes.empty()) co_return os_error(EINVAL);
    mutex::guard turn;
    if (offset == current_position) {
      result<mutex::guard> granted = co_await turn_wait(file->turn_for(kind));
      if (!granted) co_return granted.error();
      turn = std::move(*granted);
    }
    const std::size_t enough = plain_read && offset == current_position ? 1 : bytes.size();
    std::size_t count = 0;
    std::error_code failure;
    while (count < enough && !failure && !(failure = scope_error())) {
      const io_request request = file->request_for(kind, bytes, offset, count);
      int result =
          request.inbound() ? file->read_from_memory(request) : file->write_to_memory(request);
      if (result <= 0) result = co_await file->perform_slowly(request);
      if (result > 0) {
        count += static_cast<std::size_t>(result);
      } else {
        failure = file->error_for(kind, result);
      }
    }
    if constexpr (plain_read) {
      if (count == 0) co_return failure;
      co_return count;
    } else {
      co_return io_result(count, failure);
    }
  }

  const int fd;

 private:
  static constexpr std::uint32_t closed_bit = 1, one_pin = 2;
  static constexpr std::size_t largest_request = std::size_t{16} << 20;  ///< To notice a cancel.
  static constexpr std::size_t largest_inline = std::size_t{256} << 10;

  /// How to read what is in memory without the risk of waiting for a disk.
  enum class shortcut : std::uint8_t { no_wait_flag, plain_read, none };

  struct turn_wait : mutex::lock_case {
    static constexpr bool gives_errors = true;
    using lock_case::lock_case;
    goro::result<mutex::guard> result() { return lock_case::result(); }
  };

  open_file(int number, origin how, shared<descriptor> poller) noexcept
      : fd(number),
        origin_(how),
        own_position_(how == origin::opened && (fcntl(fd, F_GETFL) & O_APPEND) == 0),
        writes_to_cache_((fcntl(fd, F_GETFL) & (O_SYNC | O_DSYNC | O_DIRECT)) == 0),
        poller_(std::move(poller)) {}

  bool try_pin() noexcept {
    for (std::uint32_t seen = pins_.load(relaxed); (seen & closed_bit) == 0;) {
      if (pins_.compare_exchange_weak(seen, seen + one_pin, relaxed)) return true;
    }
    return false;
  }

  /// Each releases, and the last acquires, the uses of the descriptor.
  void unpin() noexcept {
    const bool last = pins_.fetch_sub(one_pin, acq_rel) == one_pin + closed_bit;
    if (last && origin_ != origin::borrowed) ::close(fd);
  }

  /// A regular file has one position, but a stream's reader must not hold up its writers.
  mutex& turn_for(io_kind kind) noexcept {
    return poller_ && kind == io_kind::read ? stream_reading_ : moving_;
  }

  [[nodiscard]] io_request request_for(io_kind kind, std::span<std::byte> bytes,
                                       std::int64_t offset, std::size_t done) const noexcept {
    io_request request;
    request.fd = fd;
    request.kind = kind;
    request.data = bytes.data() + done;
    request.size = static_cast<std::uint32_t>(std::min(bytes.size() - done, largest_request));
    if (offset != current_position) request.offset = offset + static_cast<std::int64_t>(done);
    return request;
  }

  [[nodiscard]] std::error_code error_for(io_kind kind, int result) const noexcept {
    if (result == 0 && kind == io_kind::read) return errc::eof;
    if (result == -ECANCELED && closed()) return errc::closed;
    return error_of(result == 0 ? -EIO : result);
  }

  /// Only a count above zero means anything: some kernels give 0 short of the end.
  int read_from_memory(io_request request) noexcept {
    if (poller_ || shortcut_ == shortcut::none) return 0;
    if (request.size > largest_inline) return 0;
    if (shortcut_ == shortcut::plain_read) return perform(request);
    const int result = perform_without_waiting(request);
    if (result != -EOPNOTSUPP) return result;
    constexpr long tmpfs = 0x01021994;
    struct statfs system{};
    const bool in_memory = fstatfs(fd, &system) == 0 && system.f_type == tmpfs;
    shortcut_ = in_memory ? shortcut::plain_read : shortcut::none;
    return 0;
  }

  [[nodiscard]] int write_to_memory(const io_request& request) const noexcept {
    return !poller_ && writes_to_cache_ && request.size <= largest_inline ? perform(request) : 0;
  }

  GORO_ON_DEMAND
  [[nodiscard]] task<int> perform_slowly(const io_request& request) const {
    const bool positioned = request.offset != current_position;
    if (poller_) return positioned ? perform_on_pool(request) : perform_when_ready(request);
    if (positioned) return perform_on_disk(request);
    return own_position_ ? perform_at_position(request) : perform_on_pool(request);
  }

  /// A ring cannot be trusted with the position: it does not lock it, and does not advance it after
  /// a write that an error cut short.
  GORO_ON_DEMAND
  [[nodiscard]] task<int> perform_at_position(io_request request) const {
    request.offset = lseek(fd, 0, SEEK_CUR);
    if (request.offset == current_position) co_return co_await perform_on_pool(request);
    const int result = co_await perform_on_disk(request);
    if (result > 0) lseek(fd, request.offset + result, SEEK_SET);
    co_return result;
  }

  GORO_ON_DEMAND
  [[nodiscard]] task<int> perform_when_ready(io_request request) const {
    if (request.kind == io_kind::write) request.kind = io_kind::write_pipe;
    for (;;) {
      const result<> ready =
          co_await ready_for(request.inbound() ? io_kind::poll_in : io_kind::poll_out);
      if (!ready) {
        const bool from_kernel = ready.error().category() == std::system_category();
        co_return from_kernel ? -ready.error().value() : -ECANCELED;
      }
      int result = origin_ == origin::opened ? perform(request) : perform_without_waiting(request);
      if (result == -EOPNOTSUPP) {
        // Readiness promises room for this much in a pipe. A terminal may yet block.
        if (!request.inbound()) request.size = std::min<std::uint32_t>(request.size, PIPE_BUF);
        result = co_await perform_on_pool(request);
      }
      if (result != -EAGAIN && result != -EINTR) co_return result;
    }
  }

  /// Gives -EOPNOTSUPP if the kernel cannot promise that for this file.
  static int perform_without_waiting(const io_request& r) noexcept {
    const iovec part{r.data, r.size};
    const auto write = [&] { return pwritev2(r.fd, &part, 1, r.offset, RWF_NOWAIT); };
    // libc's wrapper is a cancellation point, which takes two atomics. The offset is in two words.
    const auto read = [&] {
      return syscall(SYS_preadv2, r.fd, &part, 1L, long{r.offset}, 0L, long{RWF_NOWAIT});
    };
    const ssize_t count = r.inbound() ? read() : without_sigpipe(r.size, write);
    if (count >= 0) return static_cast<int>(count);
    return errno == ENOSYS ? -EOPNOTSUPP : -errno;  // qemu-user lacks the call.
  }

  atomic<std::uint32_t> pins_{one_pin};
  const origin origin_;
  const bool own_position_;  ///< Only this object moves it.
  const bool writes_to_cache_;
  hint<shortcut> shortcut_ = shortcut::no_wait_flag;
  const shared<descriptor> poller_;  ///< Null unless it is a stream.
  mutex moving_, stream_reading_;
};

}  // namespace goro::detail
