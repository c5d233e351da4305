// Certificates, a socket that misbehaves, and a connected pair of TLS streams.
#pragma once

#include <goro/tls.hpp>

#include "identity.hpp"
#include "support.hpp"

#include <array>
#include <memory>

namespace test::secure {

using namespace std::chrono_literals;
namespace tls = goro::tls;
using test::identity;

/// A socket that can be told to misbehave.
struct wire {
  struct faults {
    std::size_t longest_read = SIZE_MAX;
    std::size_t cancel_write_after = SIZE_MAX;  ///< Once.
    bool corrupt_reads = false;
  };

  explicit wire(goro::net::tcp_stream over) : socket(std::move(over)) {}

  goro::task<goro::result<std::size_t>> read(std::span<std::byte> room) const {
    const auto got = co_await socket.read(room.first(std::min(room.size(), fault->longest_read)));
    if (got && fault->corrupt_reads) room[*got - 1] ^= std::byte{1};
    co_return got;
  }

  goro::task<goro::io_result> write(std::span<const std::byte> bytes) const {
    const std::size_t allowed = std::exchange(fault->cancel_write_after, SIZE_MAX);
    const auto wrote = co_await socket.write(bytes.first(std::min(bytes.size(), allowed)));
    if (!wrote || wrote.count() == bytes.size()) co_return wrote;
    co_return goro::io_result(wrote.count(), make_error_code(std::errc::operation_canceled));
  }

  void close() const { socket.close(); }

  goro::net::tcp_stream socket;
  std::shared_ptr<faults> fault = std::make_shared<faults>();
};

using stream = tls::stream<wire>;
static_assert(tls::duplex<stream>);

inline goro::task<std::pair<wire, wire>> connected_wires() {
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  const auto near = co_await goro::net::dial(listener.local_address());
  const auto far = co_await listener.accept();
  co_return std::pair(wire(*near), wire(*far));
}

struct ends {
  goro::result<stream> client, server;
};

/// A client and a server who trust each other until a test changes something.
struct setup {
  identity root{"root", nullptr, nullptr};
  identity intermediate{"intermediate", nullptr, &root};
  identity leaf{"leaf.test", "DNS:localhost,DNS:*.wild.test,IP:127.0.0.1,IP:::1", &intermediate};
  tls::client_options client{.roots_file = root.file()};
  tls::server_options server{.certificate_file = leaf.file()};
  int newest_version = TLS1_3_VERSION;
  long longest_record = SSL3_RT_MAX_PLAIN_LENGTH;  ///< From the server.

  [[nodiscard]] tls::client_config client_config() const {
    return tls::client_config::make(client).value();
  }

  [[nodiscard]] tls::server_config server_config() const {
    auto config = tls::server_config::make(server).value();
    SSL_CTX_set_max_proto_version(config.native_handle(), newest_version);
    SSL_CTX_set_max_send_fragment(config.native_handle(), longest_record);
    return config;
  }

  [[nodiscard]] goro::task<ends> connect(std::string host = "localhost") const {
    auto wires = co_await connected_wires();
    auto accepting = goro::spawn(tls::server<wire>, std::move(wires.second), server_config());
    auto near = co_await tls::client(std::move(wires.first), std::move(host), client_config());
    auto far = co_await accepting;
    co_return ends{std::move(near), std::move(far)};
  }
};

/// No stretch of it is like another, so a lost, repeated or misplaced record shows.
inline std::string numbered_bytes(std::size_t size) {
  std::string text;
  for (int number = 0; text.size() < size; ++number) text.append(std::to_string(number)) += ' ';
  return text.substr(0, size);
}

inline goro::task<std::string> read_to_eof(stream from) {
  std::string all, chunk(20000, '\0');
  for (;;) {
    const auto got = co_await from.read(chunk);
    if (!got) {
      EXPECT_EQ(got.error(), goro::errc::eof);
      co_return all;
    }
    all.append(chunk, 0, *got);
  }
}

inline goro::task<> write_and_shut_down(stream to, std::string bytes) {
  EXPECT_EQ((co_await to.write(bytes)).value(), bytes.size());
  EXPECT(co_await to.shutdown_write());
}

inline goro::task<std::error_code> read_error(stream from) {
  std::array<char, 64> room{};
  co_return (co_await from.read(room)).error();
}

/// As other servers do straight after the handshake.
inline goro::task<> send_ticket_now(stream server) {
  EXPECT_EQ(SSL_new_session_ticket(server.native_handle()), 1);
  EXPECT_EQ(SSL_do_handshake(server.native_handle()), 1);
  const goro::io_result flushed = co_await server.write("");
  EXPECT(flushed);
}

inline void shrink_buffers(const stream& of) {
  for (const int which : {SO_SNDBUF, SO_RCVBUF}) {
    goro::detail::set_option(of.transport().socket.native_handle(), SOL_SOCKET, which, 64 << 10);
  }
}

}  // namespace test::secure
