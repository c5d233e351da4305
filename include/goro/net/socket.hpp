// What the kinds of socket have in common. See io/stream.hpp for reading, writing and closing.
#pragma once

#include <goro/base/defer.hpp>
#include <goro/io/stream.hpp>
#include <goro/net/address.hpp>

#include <vector>

namespace goro::detail {

inline result<unique_fd> open_socket(int family, int type) {
  refuse_real_io();
  unique_fd fd(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return os_error();
  return fd;
}

inline int set_option(int fd, int level, int name, int value) noexcept {
  return ::setsockopt(fd, level, name, &value, sizeof value);
}

/// Gives -1 on failure.
inline int socket_option(int fd, int name) noexcept {
  int value = 0;
  socklen_t length = sizeof value;
  return ::getsockopt(fd, SOL_SOCKET, name, &value, &length) == 0 ? value : -1;
}

/// The IPv6 wildcard takes IPv4 too, whatever the system's default.
inline result<unique_fd> open_bound_socket(const net::address& where, int type) {
  result<unique_fd> socket = open_socket(where.native()->sa_family, type);
  if (!socket) return socket;
  const int fd = socket->get();
  if (type == SOCK_STREAM) set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (where.is_v6()) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(fd, where.native(), where.native_size()) != 0) return os_error();
  return socket;
}

enum class socket_use : std::uint8_t { stream, listener, datagrams };

/// Makes a socket goro's, and non-blocking, if it is of the right kind.
template <class Handle>
result<Handle> adopt_socket(int fd, bool internet, socket_use use) {
  const int family = socket_option(fd, SO_DOMAIN);
  if (family < 0) return os_error();
  if (internet ? family != AF_INET && family != AF_INET6 : family != AF_UNIX) {
    return std::errc::address_family_not_supported;
  }
  if (socket_option(fd, SO_TYPE) != (use == socket_use::datagrams ? SOCK_DGRAM : SOCK_STREAM) ||
      (socket_option(fd, SO_ACCEPTCONN) == 1) != (use == socket_use::listener)) {
    return std::errc::wrong_protocol_type;
  }
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) return os_error();
  unique_fd offered(fd);
  const defer unless_taken([&] { offered.release(); });
  return Handle(share_descriptor(std::move(offered)));
}

/// `query` is `getsockname` or `getpeername`. Gives "0.0.0.0:0" if it fails.
template <class Query>
net::address address_of(descriptor& socket, Query query) noexcept {
  sockaddr_in6 storage{};
  socklen_t size = sizeof storage;
  auto* const native = reinterpret_cast<sockaddr*>(&storage);
  if (!socket.with_fd([&](int fd) { return query(fd, native, &size); })) return {};
  return {native, size};
}

/// Connects a stream socket. It is closed, and so takes no effect, if the wait is cancelled.
GORO_ON_DEMAND
task<result<>> connect(shared<descriptor> socket, const sockaddr* peer, socklen_t size) {
  for (;;) {
    if (const std::error_code ended = scope_error()) co_return ended;
    if (::connect(socket->number(), peer, size) == 0) co_return {};
    const std::error_code failure = os_error();
    if (failure.value() == EINPROGRESS) break;
    // A Unix listener's queue is full, and nothing tells when it has room.
    if (failure.value() != EAGAIN || peer->sa_family != AF_UNIX) co_return failure;
    (void)co_await retry_pause();
  }
  const result<> ready = co_await readiness(socket, io_kind::poll_out);
  if (!ready) co_return ready;
  co_return os_error(socket_option(socket->number(), SO_ERROR));
}

/// A cancellation that comes too late still gives the connection, so none is lost.
///
/// Without a descriptor to spare, every accept fails at once. So that a loop which only logs errors
/// does not spin, the accept after such a failure first pauses.
class accept_transfer : public transfer_wait {
 public:
  explicit accept_transfer(shared<descriptor> listener) noexcept
      : transfer_wait(std::move(listener), io_kind::accept, nullptr, 0, false) {}

  detail::outcome poll(g_list& woken) noexcept {
    pausing_ = !started && !has_passed(descriptor_->accept_after);
    return transfer_wait::poll(woken, !pausing_);
  }

  [[nodiscard]] nanos deadline() const noexcept {
    return pausing_ ? nanos{descriptor_->accept_after} : transfer_wait::deadline();
  }

  void enlist() noexcept {
    if (!pausing_) transfer_wait::enlist();
  }

 protected:
  goro::result<unique_fd> take_connection() noexcept {
    const io_result done = take();
    if (done) return unique_fd(static_cast<int>(done.count()));
    for (const int shortage : {EMFILE, ENFILE, ENOBUFS, ENOMEM}) {
      if (done.error() == os_error(shortage))
        descriptor_->accept_after = now() + retry_pause::length;
    }
    return done.error();
  }

 private:
  bool pausing_ = false;
};

template <class Stream, descriptor::role Role>
class [[GORO_AWAITABLE]] accept_wait : public accept_transfer {
 public:
  using accept_transfer::accept_transfer;

  goro::result<Stream> result() {
    goro::result<unique_fd> fd = take_connection();
    if (!fd) return fd.error();
    return Stream(share_descriptor(std::move(*fd), Role));
  }
};

class socket_handle : public descriptor_handle {
 public:
  using descriptor_handle::descriptor_handle;

  /// Sets any option that takes an `int`, as setsockopt(2) does.
  result<> set_option(int level, int name, int value) const {
    return state()->with_fd([=](int fd) { return detail::set_option(fd, level, name, value); });
  }
};

template <class Stream, descriptor::role Role>
class listening_socket : public socket_handle {
 public:
  using socket_handle::socket_handle;

  /// Waits for a connection, and gives a `result` of its stream.
  accept_wait<Stream, Role> accept() const { return accept_wait<Stream, Role>(state()); }

  /// Waits until a connection is queued. Unlike `accept`, it can be a case of `select`.
  readiness readable() const { return {state(), io_kind::poll_in}; }
};

class stream_socket
    : public writing_end<reading_end<socket_handle, io_kind::receive>, io_kind::send> {
 public:
  using writing_end::write;
  using writing_end::writing_end;

  /// Writes several buffers as one write, without copying them together.
  template <output_buffer... Parts>
    requires(sizeof...(Parts) > 1)
  auto write(Parts&&... parts) const {
    using list = std::array<iovec, sizeof...(Parts)>;
    return gathered_bytes<list>(state(), list{part_of(bytes_of(parts))...});
  }

  /// The same for a container of buffers.
  template <std::ranges::input_range Parts>
    requires output_buffer<std::ranges::range_reference_t<Parts>> &&
             std::is_lvalue_reference_v<std::ranges::range_reference_t<Parts>>
  auto write(Parts&& parts) const {
    std::vector<iovec> list;
    for (auto&& part : parts) list.push_back(part_of(bytes_of(part)));
    return gathered_bytes<std::vector<iovec>>(state(), std::move(list));
  }

  /// Tells the peer that there is no more to read. Reading goes on.
  result<> shutdown_write() const {
    return state()->with_fd([](int fd) { return ::shutdown(fd, SHUT_WR); });
  }

 private:
  static iovec part_of(std::span<const std::byte> bytes) noexcept {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
};

}  // namespace goro::detail
