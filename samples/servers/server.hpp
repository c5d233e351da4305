// What every server here needs: a bounded accept loop, idle timeouts and a graceful shutdown.
//
// SIGTERM or SIGINT closes the listener and ends `stopping()`, by which connections know to finish.
// Those that are still there after the grace period are cancelled. A second signal kills.
#pragma once

#include <goro/goro.hpp>

#include "flags.hpp"

#include <array>
#include <csignal>
#include <functional>

namespace servers {

using namespace std::chrono_literals;
using goro::net::tcp_stream;

class server {
 public:
  /// Serves one connection. An error is logged, unless it is the end of the stream.
  using handler = std::function<goro::task<goro::result<>>(tcp_stream)>;

  explicit server(const flags& given)
      : address_(given.text("--listen")),
        idle_(given.milliseconds("--idle-ms")),
        grace_(given.milliseconds("--grace-ms")),
        vacancies_(given.positive("--max-connections")) {}

  [[nodiscard]] const goro::context& stopping() const { return stopping_; }
  [[nodiscard]] std::chrono::milliseconds idle() const { return idle_; }

  /// Returns after a signal, once every connection has ended.
  void run(const handler& serve) {
    const auto listener = goro::net::listen(address_);
    if (!listener) throw std::system_error(listener.error(), "cannot listen on " + address_);
    fmt::print(stderr, "listening on {}\n", listener->local_address().to_string());

    goro::run([&]() -> goro::task<> {
      (void)co_await goro::with(stopping_, accept_all(*listener, serve));
      listener->close();
      stopping_.cancel();
      fmt::print(stderr, "stopping: {}\n", stopping_.cause().message());
      const auto drained = co_await goro::timeout(grace_, connections_.wait());
      if (!drained) fmt::print(stderr, "the grace period is over\n");
      overdue_.cancel();
      co_await connections_.wait();
    });
  }

 private:
  goro::task<> accept_all(goro::net::tcp_listener listener, const handler& serve) {
    for (auto pause = 0ms;;) {
      auto place = co_await vacancies_.hold();
      auto socket = co_await listener.accept();
      if (socket) {
        pause = 0ms;
        connections_.go(&server::attend, this, std::cref(serve), *std::move(socket),
                        std::move(place));
      } else if (stopping_.err()) {
        co_return;
      } else {
        // Most likely the descriptors have run out, and trying again at once would only spin.
        if (pause == 0ms) fmt::print(stderr, "accept: {}\n", socket.error().message());
        pause = std::clamp(2 * pause, 5ms, 250ms);
        co_await goro::sleep(pause);
      }
    }
  }

  goro::task<> attend(const handler& serve, tcp_stream socket, goro::semaphore::guard /*place*/) {
    const goro::net::address peer = socket.remote_address();
    socket.set_idle_timeout(idle_);
    const std::error_code error = (co_await goro::with(overdue_, serve(socket))).error();
    if (error && error != goro::errc::eof && error != std::errc::operation_canceled) {
      fmt::print(stderr, "{}: {}\n", peer.to_string(), error.message());
    }
    (void)co_await goro::with(overdue_, goro::timeout(500ms, hang_up(socket)));
  }

  /// Closing with unread input sends a reset, which could cost the peer our last reply.
  static goro::task<> hang_up(tcp_stream socket) {
    std::array<char, 4096> unwanted{};
    if (!socket.shutdown_write()) co_return;
    while (co_await socket.read(unwanted)) {}
  }

  std::string address_;
  std::chrono::milliseconds idle_, grace_;
  goro::semaphore vacancies_;
  goro::signal_context stopping_{SIGINT, SIGTERM};
  goro::cancel_context overdue_ = goro::context().with_cancel();
  goro::wait_group connections_;
};

/// The whole of `main`. `own` adds flags to those that every server has, or changes their defaults.
inline int main_of(int argc, char** argv, flags::table own, void (&program)(const flags&)) {
  try {
    own.insert({{"--idle-ms", "60000"}, {"--grace-ms", "5000"}, {"--max-connections", "10000"}});
    program(flags(argc, argv, std::move(own)));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", argv[0], error.what());
    return 1;
  }
}

}  // namespace servers
