// TCP. See io/stream.hpp and socket.hpp for reading, writing and closing.
#pragma once

#include <goro/net/resolve.hpp>
#include <goro/net/socket.hpp>

#include <netinet/tcp.h>

namespace goro {
namespace net {

class tcp_stream : public detail::stream_socket {
 public:
  using stream_socket::stream_socket;

  /// Takes over a connected socket and makes it non-blocking. On failure it is not taken.
  static result<tcp_stream> adopt(int fd) {
    return detail::adopt_socket<tcp_stream>(fd, true, detail::socket_use::stream);
  }

  /// Whether small writes go out at once. It starts on, unless the socket was adopted.
  result<> set_nodelay(bool on) const { return set_option(IPPROTO_TCP, TCP_NODELAY, on); }

  /// Whether a quiet peer is probed, so that a wait on one that has vanished ends with an error.
  result<> set_keepalive(bool on) const { return set_option(SOL_SOCKET, SO_KEEPALIVE, on); }

  /// Probes after `period` of quiet and then at that interval, in whole seconds. Zero turns it off.
  template <class Rep, class Period>
  result<> set_keepalive(std::chrono::duration<Rep, Period> period) const {
    const detail::nanos span = detail::to_nanos(period);
    if (span == 0) return set_keepalive(false);
    constexpr detail::nanos longest = 32767;
    const auto seconds = static_cast<int>(std::min((span - 1) / detail::second + 1, longest));
    for (const int name : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
      if (const result<> set = set_option(IPPROTO_TCP, name, seconds); !set) return set;
    }
    return set_keepalive(true);
  }

  /// Closes it with a reset, so that the peer cannot take what it has read for the whole stream.
  void reset() const {
    const linger at_once{1, 0};
    (void)state()->with_fd(
        [&](int fd) { return ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once); });
    close();
  }

  /// Both are "0.0.0.0:0" once the connection is gone.
  [[nodiscard]] address local_address() const {
    return detail::address_of(*state(), ::getsockname);
  }
  [[nodiscard]] address remote_address() const {
    return detail::address_of(*state(), ::getpeername);
  }
};

class tcp_listener
    : public detail::listening_socket<tcp_stream, detail::descriptor::role::tcp_stream> {
 public:
  using listening_socket::listening_socket;

  /// Takes over a listening socket, such as one from systemd, and makes it non-blocking.
  static result<tcp_listener> adopt(int fd) {
    auto listener = detail::adopt_socket<tcp_listener>(fd, true, detail::socket_use::listener);
    if (listener) detail::set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return listener;
  }

  /// With the port that the system chose, if it was asked for port 0.
  [[nodiscard]] address local_address() const {
    return detail::address_of(*state(), ::getsockname);
  }
};

inline result<tcp_listener> listen(const address& where) {
  using namespace detail;
  result<unique_fd> socket = open_bound_socket(where, SOCK_STREAM);
  if (!socket) return socket.error();
  set_option(socket->get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  if (::listen(socket->get(), INT_MAX) != 0) return os_error();
  return tcp_listener(share_descriptor(std::move(*socket), descriptor::role::listener));
}

/// With no host it listens on every interface, for IPv4 and IPv6. For a name, it blocks while that
/// is looked up, and takes its first IPv4 address if it has one.
inline result<tcp_listener> listen(std::string_view where) {
  return detail::bind_text<tcp_listener>(where, listen);
}

}  // namespace net

namespace detail {

GORO_ON_DEMAND
task<result<net::tcp_stream>> dial_one(net::address peer, nanos patience) {
  result<unique_fd> fd = open_socket(peer.native()->sa_family, SOCK_STREAM);
  if (!fd) co_return fd.error();
  set_option(fd->get(), IPPROTO_TCP, TCP_NODELAY, 1);
  const auto socket = share_descriptor(std::move(*fd), descriptor::role::tcp_stream);
  socket->idle_timeout = patience;
  const result<> connected = co_await detail::connect(socket, peer.native(), peer.native_size());
  if (!connected) co_return connected.error();
  socket->idle_timeout = never;
  // With nobody listening, a socket that is given the very port it dials connects to itself.
  if (address_of(*socket, ::getsockname) == peer) co_return os_error(ECONNREFUSED);
  co_return net::tcp_stream(socket);
}

/// An address that does not answer must leave time for the `others` after it.
inline nanos patience_with_address(std::size_t others) noexcept {
  if (others == 0) return never;
  nanos share = 5 * second;
  for (const cancel_scope* at = this_thread().current->scope; at; at = at->outer) {
    share = std::min(share, (at->deadline - now()) / static_cast<nanos>(others + 1));
    if (at->isolated) break;
  }
  return std::max(share, millisecond);
}

GORO_ON_DEMAND
task<result<net::tcp_stream>> dial_text(std::string peer, net::resolver ask) {
  const address_list found = co_await resolve_peer(std::move(peer), ask);
  if (!found) co_return found.error();
  std::error_code first_failure;
  std::size_t others = found->size();
  for (const net::address& each : *found) {
    auto stream = co_await dial_one(each, patience_with_address(--others));
    if (stream || is_cancellation(stream.error())) co_return stream;
    if (!first_failure) first_failure = stream.error();
  }
  co_return first_failure;
}

}  // namespace detail

namespace net {

/// Connects. A cancelled dial leaves no connection open.
GORO_ON_DEMAND
task<result<tcp_stream>> dial(const address& peer) { return detail::dial_one(peer, detail::never); }

/// Connects to each of the host's addresses in turn, and gives the first one's error if none
/// accepts. All but the last get five seconds, or their share of the time to a deadline. No host
/// means this one.
GORO_ON_DEMAND
task<result<tcp_stream>> dial(std::string_view peer, resolver ask = system_resolver) {
  return detail::dial_text(std::string(peer), ask);
}

}  // namespace net
}  // namespace goro
