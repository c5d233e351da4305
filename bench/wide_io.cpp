// I/O workloads beyond the yardstick, all on loopback. go/wide_io.go has their twins.
#include "harness.hpp"

#include <goro/tls.hpp>

#include <array>
#include <filesystem>

namespace {

using namespace bench;
using goro::net::tcp_stream;

struct plain {
  static goro::task<tcp_stream> dial(goro::net::address server) {
    co_return (co_await goro::net::dial(server)).value();
  }
  static goro::task<tcp_stream> greet(tcp_stream client) { co_return client; }
};

/// TLS with the same key exchange and cipher as in Go. The server's certificate is its own root.
struct secure {
  using stream = goro::tls::stream<>;

  static std::string certificate() {
    const char* const path = std::getenv("BENCH_CERTIFICATE");  // NOLINT(concurrency-mt-unsafe)
    if (!path) throw std::invalid_argument("BENCH_CERTIFICATE is not set: use scripts/bench");
    return path;
  }
  static auto make_client() {
    auto config = goro::tls::client_config::make({.roots_file = certificate()}).value();
    check(SSL_CTX_set1_groups_list(config.native_handle(), "X25519"), 1);
    check(SSL_CTX_set_ciphersuites(config.native_handle(), "TLS_AES_128_GCM_SHA256"), 1);
    return config;
  }
  static auto make_server() {
    return goro::tls::server_config::make({.certificate_file = certificate()}).value();
  }

  static goro::task<stream> dial(goro::net::address server) {
    static const auto config = make_client();
    auto socket = co_await plain::dial(server);
    co_return (co_await goro::tls::client(std::move(socket), "localhost", config)).value();
  }
  static goro::task<stream> greet(tcp_stream client) {
    static const auto config = make_server();
    co_return (co_await goro::tls::server(std::move(client), config)).value();
  }
};

/// Starts an echo server, and gives its address.
template <class Layer>
goro::net::address serve_echo() {
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  goro::go([listener]() -> goro::task<> {
    for (;;) {
      auto accepted = co_await listener.accept();
      goro::go([socket = std::move(accepted).value()]() -> goro::task<> {
        const auto peer = co_await Layer::greet(socket);
        std::array<char, 64> buffer{};
        while (const auto count = co_await peer.read(buffer)) {
          if (!co_await peer.write(std::span(buffer).first(*count))) break;
        }
      });
    }
  });
  return listener.local_address();
}

/// GCC 12 cannot call a member on a `co_await` in a template.
void require(const goro::io_result& done) { done.value(); }

goro::task<> round_trip(const auto& server) {
  std::array<char, 64> bytes{};
  require(co_await server.write(bytes));
  require(co_await server.read_exact(bytes));
}

/// Twenty clients each connect, make `Trips` round trips and close, again and again.
template <class Layer, number Trips>
goro::task<> converse(number n) {
  const auto address = serve_echo<Layer>();
  co_await together(20, [&]() -> goro::task<> {
    for (number left = n / 20; left > 0; left -= Trips) {
      const auto server = co_await Layer::dial(address);
      for (number i = 0; i < std::min(left, Trips); ++i) co_await round_trip(server);
    }
  });
}

/// One connection, in writes of 64 KB.
template <class Layer>
goro::task<> bulk(number n) {
  constexpr number block = 65536;
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  goro::go([address = listener.local_address(), n]() -> goro::task<> {
    const auto server = co_await Layer::dial(address);
    const std::vector<char> bytes(block);
    for (number i = 0; i < n; ++i) require(co_await server.write(bytes));
  });
  const auto accepted = co_await listener.accept();
  const auto peer = co_await Layer::greet(*accepted);
  std::vector<char> buffer(block);
  number total = 0;
  while (const auto count = co_await peer.read(buffer)) total += static_cast<number>(*count);
  check(total, n * block);
}

/// Twenty clients of one socket that echoes datagrams.
goro::task<> udp(number n) {
  const auto server = goro::net::listen_udp("127.0.0.1:0").value();
  goro::go([server]() -> goro::task<> {
    std::array<char, 64> bytes{};
    while (const auto got = co_await server.recv_from(bytes)) {
      (co_await server.send_to(bytes, got->from)).value();
    }
  });
  co_await together(20, [&]() -> goro::task<> {
    const auto client = goro::net::listen_udp("127.0.0.1:0").value();
    const auto address = server.local_address();
    std::array<char, 64> bytes{};
    for (number i = 0; i < n / 20; ++i) {
      (co_await client.send_to(bytes, address)).value();
      check(static_cast<number>((co_await client.recv_from(bytes))->size), 64);
    }
  });
}

/// Appends pages of 4 KB, and makes each durable if `synced`.
goro::task<> append(number n, bool synced) {
  const auto path = std::filesystem::temp_directory_path() / fmt::format("wide-{}", getpid());
  const auto file = co_await goro::file::open(path.string(), goro::file::mode::create_new);
  std::filesystem::remove(path);
  const std::vector<char> page(4096);
  for (number i = 0; i < n; ++i) {
    (co_await file->write(page)).value();
    if (synced) (co_await file->sync()).value();
  }
  check(static_cast<number>((co_await file->size()).value()), n * 4096);
}

goro::task<> file_write(number n) { return append(n, false); }
goro::task<> file_sync(number n) { return append(n, true); }

/// A percentile of the round trip. One client never pauses. A thousand each ask every 10 ms, which
/// is about half of what two cores can answer.
goro::task<double> latency(number n, int clients, number per_thousand) {
  const auto address = serve_echo<plain>();
  const number each = n / clients;
  std::vector<std::chrono::duration<double, std::micro>> times(
      static_cast<std::size_t>(each * clients));
  std::vector<tcp_stream> servers;
  while (std::ssize(servers) < clients)
    servers.push_back((co_await goro::net::dial(address)).value());
  std::atomic<number> next_client = 0;
  const auto began = goro::clock::now();
  co_await together(clients, [&]() -> goro::task<> {
    const number me = next_client++;
    for (number i = 0; i < each; ++i) {
      if (clients > 1) co_await goro::sleep_until(began + 10ms * (i + 1) + 10us * me);
      const auto start = goro::clock::now();
      co_await round_trip(servers[static_cast<std::size_t>(me)]);
      times[static_cast<std::size_t>(me * each + i)] = goro::clock::now() - start;
    }
  });
  std::ranges::sort(times);
  co_return times[static_cast<std::size_t>(std::ssize(times) * per_thousand / 1000)].count();
}

constexpr auto workloads = std::to_array<workload>({
    {"churn", 4000, "ns/op", timed<converse<plain, 1>>},
    {"bulk", 10'000, "ns/op", timed<bulk<plain>>},
    {"tls-churn", 400, "ns/op", timed<converse<secure, 1>>},
    {"tls-echo", 40'000, "ns/op", timed<converse<secure, 1'000'000>>},
    {"tls-bulk", 4000, "ns/op", timed<bulk<secure>>},
    {"udp", 40'000, "ns/op", timed<udp>},
    {"filewrite", 20'000, "ns/op", timed<file_write>},
    {"filesync", 200, "ns/op", timed<file_sync>},
    {"one-p50", 10'000, "us", [](number n) { return latency(n, 1, 500); }},
    {"one-p99", 10'000, "us", [](number n) { return latency(n, 1, 990); }},
    {"one-p999", 10'000, "us", [](number n) { return latency(n, 1, 999); }},
    {"many-p50", 40'000, "us", [](number n) { return latency(n, 1000, 500); }},
    {"many-p99", 40'000, "us", [](number n) { return latency(n, 1000, 990); }},
    {"many-p999", 40'000, "us", [](number n) { return latency(n, 1000, 999); }},
});

}  // namespace

int main(int argc, char** argv) { return run_one(workloads, {argv + 1, argv + argc}); }
