// An echo server and thousands of clients, a goroutine for each end of each connection. The
// clients' timings flow down a pipeline of channels to the table on your screen:
//
//   echo <-TCP-> client --round trips--> batch --batches--> summarise --rows--> app
#include <goro/goro.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

using namespace std::chrono_literals;
using round_trip = std::chrono::duration<double, std::milli>;

constexpr std::size_t message_size = 64;
std::atomic<std::size_t> open_connections = 0;
std::atomic<std::size_t> bytes_echoed = 0;

goro::task<> echo(goro::net::tcp_stream peer) {
  ++open_connections;
  const goro::defer leave{[] { --open_connections; }};
  std::array<char, 512> buffer{};
  while (auto count = co_await peer.read(buffer)) {
    bytes_echoed += *count;
    auto sent = co_await peer.write(std::span(buffer).first(*count));
    if (!sent) break;
  }
}

goro::task<> serve(goro::net::tcp_listener listener) {
  for (;;) {
    auto peer = co_await listener.accept();
    goro::go(echo, peer.value());
  }
}

goro::task<> client(std::string address, goro::context ctx, goro::send_chan<round_trip> out) {
  auto server = (co_await goro::net::dial(address)).value();
  std::array<char, message_size> message{};
  std::array<char, message_size> reply{};
  for (unsigned turn = 0; !ctx.err(); ++turn) {
    message.fill(static_cast<char>(turn));
    const auto start = goro::clock::now();
    (co_await server.write(message)).value();
    (co_await server.read_exact(reply)).value();
    if (reply != message) throw std::runtime_error("the echo differs from the message");
    co_await out.send(goro::clock::now() - start);
  }
}

goro::task<> run_clients(std::size_t count, std::string address, goro::send_chan<round_trip> out) {
  const goro::defer finish{[&] { out.close(); }};
  auto ctx = goro::context().with_timeout(3s);
  auto outcome = co_await goro::scope([&](goro::group& clients) {
    for (std::size_t i = 0; i < count; ++i) clients.go(client, address, ctx, out);
  });
  outcome.value();
}

/// Passes on what has arrived, twice a second.
goro::task<> batch(goro::recv_chan<round_trip> in, goro::send_chan<std::vector<round_trip>> out) {
  goro::ticker ticker(500ms);
  std::vector<round_trip> trips;
  for (bool open = true; open;) {
    auto event = co_await goro::select(in.recv(), ticker.tick());
    const auto* received = std::get_if<0>(&event);
    if (received && *received) {
      trips.push_back(**received);
      continue;
    }
    open = !received;  // It was the ticker, not the end of the channel.
    if (!trips.empty()) co_await out.send(std::exchange(trips, {}));
  }
  out.close();
}

struct row {
  std::size_t trips = 0;
  round_trip median{};
  round_trip p99{};
};

goro::task<> summarise(goro::recv_chan<std::vector<round_trip>> in, goro::send_chan<row> out) {
  while (auto trips = co_await in.recv()) {
    std::ranges::sort(*trips);
    const std::size_t count = trips->size();
    co_await out.send(row{count, (*trips)[count / 2], (*trips)[count * 99 / 100]});
  }
  out.close();
}

goro::task<int> app(std::size_t client_count) {
  auto listener = goro::net::listen("127.0.0.1:0").value();
  const std::string address = listener.local_address().to_string();
  fmt::print("{} clients echo through {} for 3 seconds, on {} processors with {}\n", client_count,
             address, goro::procs(),
             goro::current_backend() == goro::backend::uring ? "io_uring" : "epoll");

  goro::chan<round_trip> trips(1024);
  goro::chan<std::vector<round_trip>> batches(1);
  goro::chan<row> rows;
  goro::go(serve, listener);
  goro::go(batch, trips, batches);
  goro::go(summarise, batches, rows);
  auto clients = goro::spawn(run_clients, client_count, address, trips);

  fmt::print("goroutines  connections  round trips  median ms  p99 ms\n");
  std::size_t total = 0;
  while (auto next = co_await rows.recv()) {
    total += next->trips;
    fmt::print("{:10}  {:11}  {:11}  {:9.1f}  {:6.1f}\n", goro::num_goroutines(),
               open_connections.load(), total, next->median.count(), next->p99.count());
  }
  co_await clients;

  const bool balanced = bytes_echoed == total * message_size;
  fmt::print("{} round trips and {} bytes echoed: {}\n", total, bytes_echoed.load(),
             balanced ? "every one is accounted for" : "the counts disagree");
  co_return balanced ? 0 : 1;
}

/// Raises the limit on open files as far as allowed, and gives how many clients fit under it.
std::size_t clients_that_fit(std::size_t wanted) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised{files.rlim_max, files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  // Two for each client, which leaves a third of them for the runtime.
  return std::min<std::size_t>(wanted, files.rlim_cur / 3);
}

int main() try {
  return goro::run(app, clients_that_fit(2000));
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}

// Output:
// <n> clients echo through 127.0.0.1:<n> for 3 seconds, on <n> processors with <word>
// goroutines  connections  round trips  median ms  p99 ms
// ...
// <n> round trips and <n> bytes echoed: every one is accounted for
