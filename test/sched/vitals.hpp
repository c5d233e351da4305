// Checks that a runtime is serving everything that it should, and doing nothing else.
#pragma once

#include "io/helpers.hpp"
#include "sched/process.hpp"
#include "support.hpp"

namespace test {

inline goro::task<> echo(goro::net::tcp_stream stream) {
  std::array<char, 1> byte{};
  for (;;) {
    const auto read = co_await stream.read(byte);
    if (!read) break;
    EXPECT(co_await stream.write(byte));
  }
}

inline goro::task<> check_echo(goro::net::tcp_stream stream) {
  std::array<char, 1> reply{};
  EXPECT(co_await stream.write("!"));
  EXPECT(co_await stream.read_exact(reply));
  EXPECT_EQ(reply[0], '!');
}

/// Returns once timers, sockets, new goroutines and wake-ups from outside have all been served.
inline goro::task<> check_vitals() {
  const auto [near, far] = co_await connect();
  goro::wait_group server;
  server.go(echo, far);
  const goro::ticker ticker(1ms);
  for (int round = 0; round < 3; ++round) {
    co_await ticker.tick();
    co_await check_echo(near);
    const goro::chan<> from_outside;
    std::thread([from_outside] { from_outside.close(); }).detach();
    EXPECT(!co_await from_outside.recv());
    co_await goro::yield();
  }
  near.close();
  co_await server.wait();
}

/// Returns once the process has settled, and gone 200 ms with no wake-up but the one that ends
/// them.
inline goro::task<> check_quiet() {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto measure = [] {
      std::this_thread::sleep_for(50ms);
      const long sleeps = process::sleeps();
      const auto cpu_time = process::cpu_time();
      std::this_thread::sleep_for(200ms);
      // TSan has a thread that wakes every 100 ms.
      return process::sleeps() - sleeps <= (sanitized ? 4 : 1) &&
             process::cpu_time() - cpu_time < 5ms;
    };
    const bool quiet = co_await goro::blocking(measure);
    if (quiet) co_return;
  }
  EXPECT(false && "the runtime fell quiet");
}

}  // namespace test
