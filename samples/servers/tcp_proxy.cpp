// A TCP proxy. The end of one direction is passed on while the other carries on, and a failure on
// either side resets both, so that neither takes a broken stream for a complete one.
//
//   tcp_proxy --listen 127.0.0.1:7001 --to 127.0.0.1:8080
#include "server.hpp"

namespace {

using servers::tcp_stream;

/// Calls `heard` after each read.
template <class Fn>
struct watched_reader {
  goro::task<goro::result<std::size_t>> read(std::span<std::byte> room) const {
    const goro::result<std::size_t> got = co_await socket.read(room);
    heard();
    co_return got;
  }

  tcp_stream socket;
  Fn heard;
};

void expire(const goro::cancel_context& active) { active.cancel(); }

goro::task<goro::result<>> relay_both_ways(tcp_stream client, tcp_stream target,
                                           std::chrono::milliseconds idle) {
  // One clock serves both directions, since a download may be silent one way for hours.
  client.set_idle_timeout(std::chrono::seconds::zero());
  const goro::cancel_context active = goro::context().with_cancel();
  const auto quiet = goro::after_func(idle, std::bind_front(expire, active));
  const goro::defer stop{[&] { quiet.stop(); }};
  const auto heard = [&] { quiet.reset(idle); };

  const auto relay = [&](tcp_stream to, tcp_stream from) -> goro::task<goro::result<>> {
    watched_reader<decltype(heard)> source{from, heard};
    const goro::io_result copied = co_await goro::copy(to, source);
    co_return copied ? to.shutdown_write() : copied.error();
  };
  const auto ending = co_await goro::with(active, goro::scope([&](goro::group& directions) {
                                            directions.go(relay, target, client);
                                            directions.go(relay, client, target);
                                          }));
  if (!ending && active.err()) co_return std::errc::timed_out;
  co_return ending;
}

goro::task<goro::result<>> forward(tcp_stream client, const std::string& address,
                                   std::chrono::milliseconds idle) {
  const auto target = co_await goro::timeout(idle, goro::net::dial(address));
  goro::result<> ending = target.error();
  if (target) ending = co_await relay_both_ways(client, *target, idle);
  if (!ending) {
    client.reset();
    if (target) target->reset();
  }
  co_return ending;
}

void proxy(const servers::flags& flags) {
  const std::string& address = flags.text("--to");
  if (address.empty()) throw std::invalid_argument("say where to forward to, with --to HOST:PORT");
  servers::server host(flags);
  host.run([&](tcp_stream client) { return forward(std::move(client), address, host.idle()); });
}

}  // namespace

int main(int argc, char** argv) {
  return servers::main_of(argc, argv, {{"--listen", "127.0.0.1:7001"}, {"--to", ""}}, proxy);
}
