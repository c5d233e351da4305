// One system call's worth of I/O, described so that either backend can carry it out.
#pragma once

#include <goro/detail/core/goroutine.hpp>
#include <goro/detail/core/list.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>

namespace goro::detail {

class reactor;

enum class io_kind : std::uint8_t {
  receive,          ///< `data`, `size`
  receive_message,  ///< `data` is a `msghdr`
  accept,
  read,  ///< `data`, `size`, `offset`
  poll_in,
  send,          ///< `data`, `size`
  send_message,  ///< `data` is a `msghdr`
  write,         ///< `data`, `size`, `offset`
  write_pipe,    ///< `data`, `size`. Always a plain system call: a ring's write raises SIGPIPE.
  open,          ///< `data` is the path, `size` the flags and `offset` the permissions
  sync,
  poll_out,
};

/// As a request's offset: use and advance the file's own position.
inline constexpr std::int64_t current_position = -1;

inline constexpr int accept_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

/// It must stay where it is from `submit` until `complete` is called. The list node is its place
/// in a reactor's cancellation inbox.
struct io_request : list_node {
  /// Called once for each `submit`, by the P's holder, with a count or a negated errno. -EAGAIN
  /// and -EINTR ask for another `submit`, as does an -ECANCELED that nobody asked for.
  void (*complete)(io_request& self, int result, reactor& from, g_list& woken) noexcept = nullptr;

  io_request* next_pending = nullptr;
  void* data = nullptr;
  std::int64_t offset = current_position;
  std::uint64_t file_id = 0;  ///< Tells apart the files that have had this descriptor number.
  std::uint32_t size = 0;
  int fd = -1;
  io_kind kind = io_kind::receive;
  bool pending = false;        ///< It is submitted, and has yet to reach the kernel.
  bool wait_first = false;     ///< The last try gave -EAGAIN.
  bool dry = false;            ///< The last plain try found nothing, so this may not either.
  bool tcp : 1 = false;        ///< A short read means that the socket is drained.
  bool duplicate : 1 = false;  ///< Closing `fd` will not close the file, so it may leave no trace.

  [[nodiscard]] bool inbound() const noexcept { return kind <= io_kind::poll_in; }
  [[nodiscard]] short poll_events() const noexcept { return inbound() ? POLLIN : POLLOUT; }
};

/// Calls `write()`, which gives a count or -1, and discards the SIGPIPE that it may raise. The
/// signal goes to the writing thread, so it is enough to hold it back there.
template <class Write>
ssize_t without_sigpipe(std::size_t size, Write write) noexcept {
  sigset_t sigpipe, before;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  const ssize_t count = write();
  if (sigismember(&before, SIGPIPE) == 1) return count;
  const int error = errno;
  if (count < 0 ? error == EPIPE : static_cast<std::size_t>(count) < size) {
    const timespec at_once{};
    sigtimedwait(&sigpipe, nullptr, &at_once);
  }
  pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr);
  errno = error;
  return count;
}

/// Carries out a request with a plain system call. It blocks only if the descriptor does.
inline int perform(const io_request& request) noexcept {
  const auto call = [&r = request]() -> ssize_t {
    const bool positioned = r.offset != current_position;
    switch (r.kind) {
      case io_kind::receive: return ::recv(r.fd, r.data, r.size, MSG_DONTWAIT);
      case io_kind::receive_message:
        return ::recvmsg(r.fd, static_cast<msghdr*>(r.data), MSG_DONTWAIT);
      case io_kind::accept: return ::accept4(r.fd, nullptr, nullptr, accept_flags);
      case io_kind::read:
        return positioned ? ::pread(r.fd, r.data, r.size, r.offset) : ::read(r.fd, r.data, r.size);
      case io_kind::send: return ::send(r.fd, r.data, r.size, MSG_DONTWAIT | MSG_NOSIGNAL);
      case io_kind::send_message:
        return ::sendmsg(r.fd, static_cast<msghdr*>(r.data), MSG_DONTWAIT | MSG_NOSIGNAL);
      case io_kind::write:
        return positioned ? ::pwrite(r.fd, r.data, r.size, r.offset)
                          : ::write(r.fd, r.data, r.size);
      case io_kind::write_pipe:
        return without_sigpipe(r.size, [&] { return ::write(r.fd, r.data, r.size); });
      case io_kind::open:
        return ::open(static_cast<const char*>(r.data), static_cast<int>(r.size),
                      static_cast<mode_t>(r.offset));
      case io_kind::sync: return ::fsync(r.fd);
      case io_kind::poll_in:
      case io_kind::poll_out: break;
    }
    pollfd probe{r.fd, r.poll_events(), 0};
    const int ready = ::poll(&probe, 1, 0);
    if (ready >= 0) errno = ready == 0 ? EAGAIN : EBADF;
    return ready > 0 && (probe.revents & POLLNVAL) == 0 ? probe.revents : -1;
  };
  const ssize_t result = call();
  return result < 0 ? -errno : static_cast<int>(result);
}

}  // namespace goro::detail
