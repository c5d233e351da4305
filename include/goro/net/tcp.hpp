// TCP. See io/stream.hpp for reading, writing and closing.
#pragma once

#include <goro/net/resolve.hpp>
#include <goro/net/socket.hpp>

#include <netinet/tcp.h>

namespace goro::net {

class tcp_stream : public detail::byte_stream<detail::io_kind::receive, detail::io_kind::send> {
 public:
  using byte_stream::byte_stream;

  /// Tells the peer that there is no more to read. Reading goes on.
  result<> shutdown_write() const {
    return state()->with_fd([](int fd) { return ::shutdown(fd, SHUT_WR); });
  }

  /// Whether small writes go out at once. It starts on.
  result<> set_nodelay(bool on) const {
    return state()->with_fd(
        [=](int fd) { return detail::set_option(fd, IPPROTO_TCP, TCP_NODELAY, on); });
  }

  /// Both are "0.0.0.0:0" once the connection is gone.
  [[nodiscard]] address local_address() const {
    return detail::address_of(*state(), ::getsockname).value_or(address());
  }
  [[nodiscard]] address remote_address() const {
    return detail::address_of(*state(), ::getpeername).value_or(address());
  }
};

class tcp_listener : public detail::descriptor_handle {
 public:
  using descriptor_handle::descriptor_handle;

  /// Waits for a connection, and gives a `result<tcp_stream>`.
  auto accept() const {
    return detail::accept_wait<tcp_stream, detail::descriptor::role::tcp_stream>(state());
  }

  /// With the port that the system chose, if it was asked for port 0.
  [[nodiscard]] address local_address() const {
    return detail::address_of(*state(), ::getsockname).value_or(address());
  }
};

inline result<tcp_listener> listen(const address& where) {
  using namespace detail;
  result<unique_fd> socket = open_socket(where.native()->sa_family, SOCK_STREAM);
  if (!socket) return socket.error();
  const int fd = socket->get();
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  if (where.is_v6()) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(fd, where.native(), where.native_size()) != 0 || ::listen(fd, INT_MAX) != 0) {
    return os_error();
  }
  return tcp_listener(
      shared<descriptor>(new descriptor(std::move(*socket), descriptor::role::listener)));
}

/// With no host it listens on every interface, for IPv4 and IPv6. For a name, it blocks while that
/// is looked up, and takes its first IPv4 address if it has one.
inline result<tcp_listener> listen(std::string_view where) {
  const auto parts = detail::split_address(where);
  if (!parts) return parts.error();
  if (parts->host.empty()) {
    auto both = listen(*address::from_numbers("::", parts->port));
    if (both.error() != std::errc::address_family_not_supported) return both;
    return listen(address().with_port(parts->port));
  }
  if (detail::looks_numeric(parts->host)) {
    return address::parse(where).and_then([](const address& one) { return listen(one); });
  }
  return detail::look_up(std::string(parts->host), parts->port)
      .and_then([](const std::vector<address>& found) {
        return listen(*std::ranges::min_element(found, {}, &address::is_v6));
      });
}

/// Connects. A cancelled dial leaves no connection open.
inline task<result<tcp_stream>> dial(address peer) {
  using namespace detail;
  if (cancel_scope* const scope = this_thread().current->scope; scope && has_ended(*scope)) {
    co_return error_for(scope->reason());
  }
  result<unique_fd> fd = open_socket(peer.native()->sa_family, SOCK_STREAM);
  if (!fd) co_return fd.error();
  set_option(fd->get(), IPPROTO_TCP, TCP_NODELAY, 1);
  shared<descriptor> socket(new descriptor(std::move(*fd), descriptor::role::tcp_stream));
  const result<> connected = co_await detail::connect(socket, peer.native(), peer.native_size());
  if (!connected) co_return connected.error();
  co_return tcp_stream(std::move(socket));
}

}  // namespace goro::net

namespace goro::detail {

inline task<result<net::tcp_stream>> dial_text(std::string peer) {
  const auto parts = split_address(peer);
  if (!parts) co_return parts.error();
  const std::string host(parts->host.empty() ? "127.0.0.1" : parts->host);
  if (looks_numeric(host)) {
    const auto one = net::address::from_numbers(host, parts->port);
    if (!one) co_return one.error();
    co_return co_await net::dial(*one);
  }
  const auto found = co_await blocking([&] { return look_up(host, parts->port); });
  if (!found) co_return found.error();
  std::error_code first_failure;
  for (const net::address& each : *found) {
    auto stream = co_await net::dial(each);
    if (stream || is_cancellation(stream.error())) co_return stream;
    if (!first_failure) first_failure = stream.error();
  }
  co_return first_failure;
}

}  // namespace goro::detail

namespace goro::net {

/// Connects to each of the host's addresses in turn, until one accepts. No host means this one.
inline task<result<tcp_stream>> dial(std::string_view peer) {
  return detail::dial_text(std::string(peer));
}

}  // namespace goro::net
