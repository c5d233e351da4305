// goro::use_task, on standalone Asio. samples/embed/asio_server.cpp covers Boost and Beast.
#include <asio/version.hpp>

#include "support.hpp"

#include <goro/asio.hpp>

#include <asio/io_context.hpp>
#include <asio/local/connect_pair.hpp>
#include <asio/local/stream_protocol.hpp>
#include <asio/read.hpp>
#include <asio/steady_timer.hpp>
#include <asio/strand.hpp>
#include <asio/write.hpp>

using namespace std::chrono_literals;
using goro::use_task;

namespace {

/// An `io_context` that two threads run.
struct loop {
  loop() = default;
  loop(const loop&) = delete;
  loop& operator=(const loop&) = delete;
  ~loop() { work.reset(); }

  asio::io_context io;
  asio::executor_work_guard<asio::io_context::executor_type> work{io.get_executor()};
  std::jthread first{[this] { io.run(); }}, second{[this] { io.run(); }};
};

struct socket_pair {
  explicit socket_pair(asio::io_context& io) : a(asio::make_strand(io)), b(asio::make_strand(io)) {
    asio::local::connect_pair(a, b);
  }

  asio::local::stream_protocol::socket a, b;
};

/// An operation that hands its handler to `start`.
template <class Signature, class Token, class Start>
auto operation(const Token& token, Start start) {
  return asio::async_initiate<const Token&, Signature>(start, token);
}

/// It completes as `co_spawn` does.
goro::task<int> halve(int n) {
  return operation<void(std::exception_ptr, int)>(use_task, [n](auto handler) {
    handler(n % 2 == 0 ? nullptr : std::make_exception_ptr(std::range_error("odd")), n / 2);
  });
}

}  // namespace

TEST_CASE("Asio operations give their counts, values, errors and exceptions") {
  loop host;
  test::run_on_1([&]() -> goro::task<> {
    socket_pair ends(host.io);
    std::array<char, 8> buffer{};
    EXPECT_EQ((co_await async_write(ends.a, asio::buffer("hello", 5), use_task)).value(), 5);
    ends.a.close();
    const goro::io_result got = co_await async_read(ends.b, asio::buffer(buffer), use_task);
    EXPECT_EQ(got.count(), 5);
    EXPECT_EQ(got.error(), asio::error::eof);

    asio::steady_timer timer(host.io, 1ms);
    EXPECT(co_await timer.async_wait(use_task));
    co_await asio::post(host.io, use_task);
    EXPECT_EQ(co_await halve(8), 4);
    EXPECT_THROWS(std::range_error, "odd", co_await halve(3));

    const auto two_values = [](auto handler) { handler(asio::error_code(), 1, 'b'); };
    const auto pair = co_await operation<void(asio::error_code, int, char)>(use_task, two_values);
    EXPECT(*pair == std::tuple(1, 'b'));
    EXPECT_EQ(goro::detail::this_thread().sched->foreign_waits, 0);
  });
}

TEST_CASE("an Asio operation that cannot start throws, and one that is dropped is cancelled") {
  loop host;
  test::run_on_1([&]() -> goro::task<> {
    const auto on_loop = use_task.on(host.io.get_executor());
    const auto refuse = [](auto) { throw std::range_error("refused"); };
    const auto drop = [](auto) {};
    EXPECT_THROWS(std::range_error, "refused", co_await operation<void()>(use_task, refuse));
    EXPECT_THROWS(std::range_error, "refused", co_await operation<void()>(on_loop, refuse));
    EXPECT_THROWS(goro::cancelled, "", co_await operation<void()>(on_loop, drop));
    const auto dropped = co_await operation<void(asio::error_code)>(use_task, drop);
    EXPECT_EQ(dropped.error(), std::errc::operation_canceled);
  });
}

TEST_CASE("Asio reads that race their timeouts lose no byte") {
  loop host;
  test::run({.procs = 2}, [&]() -> goro::task<> {
    constexpr std::size_t total = 500;
    socket_pair ends(host.io);
    std::string sent, received;
    const auto writer = goro::spawn([&]() -> goro::task<> {
      while (sent.size() < total) {
        const char byte = static_cast<char>('a' + sent.size() % 26);
        sent += byte;
        EXPECT(co_await async_write(ends.a, asio::buffer(&byte, 1), use_task));
        co_await goro::sleep(20us * (sent.size() % 8));
      }
    });
    while (received.size() < total) {
      std::array<char, 3> buffer{};
      const auto got =
          co_await goro::timeout(200us, async_read(ends.b, asio::buffer(buffer), use_task));
      EXPECT(got || got.error() == std::errc::timed_out);
      received.append(buffer.data(), got.count());
    }
    co_await writer;
    EXPECT_EQ(received, sent);
  });
}

TEST_CASE(
    "an operation that names its I/O object only as an argument, as Beast's do, is cancelled") {
  loop host;
  test::run_on_1([&]() -> goro::task<> {
    asio::steady_timer timer(asio::make_strand(host.io), 1h);
    const auto start = [](auto handler, asio::steady_timer* on) {
      on->async_wait(std::move(handler));
    };
    auto wait =
        asio::async_initiate<decltype(use_task)&, void(asio::error_code)>(start, use_task, &timer);
    EXPECT_EQ((co_await goro::timeout(1ms, std::move(wait))).error(), std::errc::timed_out);
  });
}

TEST_CASE("shutdown cancels an Asio operation") {
  const test::watchdog guard;
  loop host;
  asio::steady_timer timer(asio::make_strand(host.io), 1h);
  goro::runtime rt({.procs = 1});
  const auto waiting = rt.spawn([&] { return timer.async_wait(use_task); });
  std::this_thread::sleep_for(5ms);
  CHECK(rt.shutdown(30s) == 0);
  CHECK(waiting.get().error() == std::errc::operation_canceled);
}
