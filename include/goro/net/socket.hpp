// The system calls that every kind of socket shares.
#pragma once

#include <goro/io/stream.hpp>
#include <goro/net/address.hpp>

namespace goro::detail {

inline result<unique_fd> open_socket(int family, int type) noexcept {
  unique_fd fd(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return os_error();
  return fd;
}

inline int set_option(int fd, int level, int name, int value) noexcept {
  return ::setsockopt(fd, level, name, &value, sizeof value);
}

/// `query` is `getsockname` or `getpeername`.
template <class Query>
result<net::address> address_of(descriptor& socket, Query query) noexcept {
  sockaddr_in6 storage{};
  socklen_t size = sizeof storage;
  auto* const native = reinterpret_cast<sockaddr*>(&storage);
  return socket.with_fd([&](int fd) { return query(fd, native, &size); }).transform([&] {
    return net::address(native, size);
  });
}

/// Connects a stream socket. It is closed, and so takes no effect, if the wait is cancelled.
inline task<result<>> connect(shared<descriptor> socket, const sockaddr* peer, socklen_t size) {
  if (::connect(socket->number(), peer, size) == 0) co_return {};
  if (const std::error_code failure = os_error(); failure.value() != EINPROGRESS) co_return failure;
  const result<> ready = co_await readiness(socket, io_kind::poll_out);
  if (!ready) co_return ready;
  int status = 0;
  socklen_t length = sizeof status;
  ::getsockopt(socket->number(), SOL_SOCKET, SO_ERROR, &status, &length);
  co_return os_error(status);
}

/// A cancellation that comes too late still gives the connection, so none is lost.
template <class Stream, descriptor::role Role>
class [[GORO_AWAITABLE]] accept_wait : public transfer_wait {
 public:
  explicit accept_wait(shared<descriptor> listener) noexcept
      : transfer_wait(std::move(listener), io_kind::accept, nullptr, 0, false) {}

  goro::result<Stream> result() {
    const io_result done = take();
    if (!done) return done.error();
    unique_fd fd(static_cast<int>(done.count()));
    return Stream(shared<descriptor>(new descriptor(std::move(fd), Role)));
  }
};

}  // namespace goro::detail
