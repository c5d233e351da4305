// TLS over any goro stream. A handle is cheap to copy, and may be read and written at once.
//
// A buffer must live until its wait ends. After a cancellation or the transport's idle timeout the
// stream is intact, and the next call carries on.
#pragma once

#include <goro/io/concepts.hpp>
#include <goro/net/tcp.hpp>
#include <goro/tls/session.hpp>

namespace goro::tls {

/// What TLS can run over. It must allow a read and a write at once.
template <class T>
concept duplex = reader<T> && writer<T> && std::movable<T>;

/// Made by `client`, `server` and `dial`, and only once the handshake has succeeded.
template <duplex Transport = net::tcp_stream>
class stream {
  using session = detail::tls_session<Transport>;

 public:
  explicit stream(session::handle established) noexcept : session_(std::move(established)) {}

  /// Waits for some bytes, and gives their count, which is never 0. It gives `goro::errc::eof`
  /// after the peer's close_notify, and `errc::truncated` if the transport ends without one.
  template <detail::input_buffer Buffer>
  task<result<std::size_t>> read(Buffer&& buffer) const {
    return session::read(state(), detail::room_in(buffer));
  }

  /// Fills the buffer. The count says how far it got.
  template <detail::input_buffer Buffer>
  task<io_result> read_exact(Buffer&& buffer) const {
    return session::read_exact(state(), detail::room_in(buffer));
  }

  /// Writes all the bytes, never interleaved with another write's. A record cannot be taken back,
  /// so after a cancellation the count includes the last ones that were encrypted, up to 64 KiB.
  /// The next `write`, even of nothing, or `shutdown_write` sends what is left of those first.
  template <detail::output_buffer Bytes>
  task<io_result> write(Bytes&& bytes) const {
    return session::write(state(), detail::bytes_of(bytes));
  }

  /// Sends close_notify, by which the peer knows that it has had everything. Reading goes on.
  task<result<>> shutdown_write() const { return session::shutdown_write(state()); }

  /// Closes the transport at once, which ends every wait with `goro::errc::closed`. Unless
  /// `shutdown_write` came first, the peer sees a truncated stream, as when the last copy goes.
  void close() const {
    if (!session_) return;
    session_->engine.close();
    session_->transport.close();
  }

  /// The protocol that ALPN chose, or nothing.
  [[nodiscard]] std::string_view alpn() const {
    const unsigned char* name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(native_handle(), &name, &size);
    return {reinterpret_cast<const char*>(name), size};
  }

  /// For addresses, options and the idle timeout. Do not read or write it.
  [[nodiscard]] const Transport& transport() const { return state()->transport; }

  /// For the peer's certificate, the cipher and the like. Use it only while no wait is under way.
  [[nodiscard]] SSL* native_handle() const { return state()->engine.native(); }

  bool operator==(const stream&) const = default;

 private:
  [[nodiscard]] const session::handle& state() const {
    if (!session_) detail::throw_panic("goro: use of a TLS stream that was moved from");
    return session_;
  }

  session::handle session_;
};

/// Shakes hands as the client. The server must show a certificate for `host`, a name or an IP
/// address, that leads to one of the config's roots. After a failure the transport is of no use.
template <duplex Transport>
task<result<stream<Transport>>> client(Transport transport, std::string host,
                                       client_config config = default_client_config()) {
  using session = detail::tls_session<Transport>;
  // Other servers send session tickets at once, whether or not the client will ever read.
  if constexpr (std::same_as<Transport, net::tcp_stream>) discard_input_at_close(transport);
  auto fresh = std::make_shared<session>(std::move(transport), config);
  if (const std::error_code error = fresh->engine.expect_host(std::move(host))) co_return error;
  const result<> shaken = co_await session::handshake(fresh);
  co_return shaken.transform([&] { return stream<Transport>(std::move(fresh)); });
}

/// Shakes hands as the server. Put it under a `timeout`, since a client can drag it out.
template <duplex Transport>
task<result<stream<Transport>>> server(Transport transport, server_config config) {
  using session = detail::tls_session<Transport>;
  auto fresh = std::make_shared<session>(std::move(transport), config);
  const result<> shaken = co_await session::handshake(fresh);
  co_return shaken.transform([&] { return stream<Transport>(std::move(fresh)); });
}

/// `net::dial`, and then `client` with the host in `address`.
inline task<result<stream<>>> dial(std::string address,
                                   client_config config = default_client_config()) {
  const auto parts = detail::split_address(address);
  if (!parts) co_return parts.error();
  if (parts->host.empty()) co_return goro::errc::invalid_host;
  result<net::tcp_stream> socket = co_await net::dial(address);
  if (!socket) co_return socket.error();
  co_return co_await client(*std::move(socket), std::string(parts->host), std::move(config));
}

}  // namespace goro::tls
