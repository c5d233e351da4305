// UDP. See io/stream.hpp for closing and idle timeouts.
#pragma once

#include <goro/net/resolve.hpp>
#include <goro/net/socket.hpp>

namespace goro {
namespace net {

/// What `recv_from` put in the buffer.
struct datagram {
  std::size_t size = 0;  ///< It may be 0.
  address from;
  bool truncated = false;  ///< It did not fit, and the rest is lost.
};

}  // namespace net

namespace detail {

class message_wait : public transfer_wait {
 public:
  /// An operation may be moved until it is first polled, so only then can it point into itself.
  detail::outcome poll(g_list& woken) noexcept {
    if (!started) {
      message_.msg_name = &peer_;
      message_.msg_namelen = peer_size_;
      message_.msg_iov = &part_;
      message_.msg_iovlen = 1;
      data = &message_;
    }
    return transfer_wait::poll(woken, true);
  }

 protected:
  message_wait(shared<descriptor> on, io_kind what, std::span<const std::byte> bytes) noexcept
      : transfer_wait(std::move(on), what, nullptr, 0, false),
        part_{const_cast<std::byte*>(bytes.data()), bytes.size()} {}

  msghdr message_{};
  iovec part_;
  sockaddr_in6 peer_{};
  socklen_t peer_size_ = 0;
};

class [[GORO_AWAITABLE]] datagram_send : public message_wait {
 public:
  datagram_send(shared<descriptor> on, std::span<const std::byte> bytes,
                const net::address* to) noexcept
      : message_wait(std::move(on), io_kind::send_message, bytes) {
    if (!to) return;
    peer_size_ = to->native_size();
    std::memcpy(&peer_, to->native(), peer_size_);
  }

  io_result result() noexcept { return take(); }
};

class [[GORO_AWAITABLE]] datagram_receive : public message_wait {
 public:
  datagram_receive(shared<descriptor> on, std::span<std::byte> room) noexcept
      : message_wait(std::move(on), io_kind::receive_message, room) {
    peer_size_ = sizeof peer_;
  }

  goro::result<net::datagram> result() noexcept {
    const io_result done = take();
    if (!done) return done.error();
    const net::address from(reinterpret_cast<const sockaddr*>(&peer_), message_.msg_namelen);
    return net::datagram{done.count(), from, (message_.msg_flags & MSG_TRUNC) != 0};
  }
};

}  // namespace detail

namespace net {

class udp_socket : public detail::socket_handle {
 public:
  using socket_handle::socket_handle;

  /// Takes over a socket and makes it non-blocking. On failure it is not taken.
  static result<udp_socket> adopt(int fd) {
    return detail::adopt_socket<udp_socket>(fd, true, detail::socket_use::datagrams);
  }

  /// Waits for one datagram, and gives a `result<datagram>`.
  template <detail::input_buffer Buffer>
  detail::datagram_receive recv_from(Buffer&& buffer) const {
    return {state(), detail::room_in(buffer)};
  }

  /// Sends the bytes as one datagram. Gives an `io_result`.
  template <detail::output_buffer Bytes>
  detail::datagram_send send_to(Bytes&& bytes, const address& peer) const {
    return {state(), detail::bytes_of(bytes), &peer};
  }

  /// The same, to the peer that it is connected to.
  template <detail::output_buffer Bytes>
  detail::datagram_send send(Bytes&& bytes) const {
    return {state(), detail::bytes_of(bytes), nullptr};
  }

  /// From now on it hears only `peer`, and learns if nobody listens there.
  result<> connect(const address& peer) const {
    return state()->with_fd(
        [&](int fd) { return ::connect(fd, peer.native(), peer.native_size()); });
  }

  /// Waits until a datagram or an error is queued. It can be a case of `select`.
  detail::readiness readable() const { return {state(), detail::io_kind::poll_in}; }

  [[nodiscard]] address local_address() const {
    return detail::address_of(*state(), ::getsockname);
  }
  [[nodiscard]] address remote_address() const {
    return detail::address_of(*state(), ::getpeername);
  }
};

inline result<udp_socket> listen_udp(const address& where) {
  result<detail::unique_fd> socket = detail::open_bound_socket(where, SOCK_DGRAM);
  if (!socket) return socket.error();
  return udp_socket(detail::share_descriptor(std::move(*socket)));
}

/// Reads the address as `listen` does.
inline result<udp_socket> listen_udp(std::string_view where) {
  return detail::bind_text<udp_socket>(where, listen_udp);
}

}  // namespace net

namespace detail {

GORO_ON_DEMAND
task<result<net::udp_socket>> dial_udp_text(std::string peer, net::resolver ask) {
  const address_list found = co_await resolve_peer(std::move(peer), ask);
  if (!found) co_return found.error();
  std::error_code failure;
  for (const net::address& each : *found) {
    result<unique_fd> fd = open_socket(each.native()->sa_family, SOCK_DGRAM);
    if (fd && ::connect(fd->get(), each.native(), each.native_size()) == 0) {
      co_return net::udp_socket(share_descriptor(std::move(*fd)));
    }
    failure = fd ? os_error() : fd.error();
  }
  co_return failure;
}

}  // namespace detail

namespace net {

/// A socket that is connected to the first of the host's addresses to which there is a route.
GORO_ON_DEMAND
task<result<udp_socket>> dial_udp(std::string_view peer, resolver ask = system_resolver) {
  return detail::dial_udp_text(std::string(peer), ask);
}

}  // namespace net
}  // namespace goro
