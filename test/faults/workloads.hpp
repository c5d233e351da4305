// Small programs that between them use all of goro. Whatever fails under one, it either checks its
// results or throws that failure, and it leaves nothing behind that it could have cleaned up.
#pragma once

#include "../io/helpers.hpp"
#include "../sync/fixtures.hpp"

#if defined(GORO_TEST_TLS)
#include "../tls/identity.hpp"
#endif

namespace workloads {

using namespace std::chrono_literals;
using goro::task;
namespace net = goro::net;

/// For a call that has no effect if it runs out of memory, and so can be made again.
template <class Call>
task<goro::detail::await_result<std::invoke_result_t<Call>>> twice_if_need_be(Call call) {
  try {
    co_return co_await call();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a handler cannot await
  }
  co_return co_await call();
}

inline task<int> fibonacci(int n) {
  if (n < 2) co_return n;
  if (n < 3) co_return co_await fibonacci(1);
  const auto both = co_await goro::all(fibonacci(n - 1), fibonacci(n - 2));
  co_return std::get<0>(both) + std::get<1>(both);
}

inline task<> goroutines() {
  const auto doubled = goro::spawn(fibonacci, 4);
  EXPECT_EQ(co_await doubled, 3);

  const goro::promise<std::string> promised;
  const std::array<char, 3000> too_large_for_the_pool{'x'};
  goro::go(
      [promised, too_large_for_the_pool] { promised.set_value(1, too_large_for_the_pool[0]); });
  const auto given = co_await promised;
  EXPECT_EQ(given.value(), "x");

  std::atomic<int> ran = 0;
  goro::wait_group all;
  std::exception_ptr failure;
  int started = 0;
  try {
    for (; started < 8; ++started) all.go([&] { ++ran; });
  } catch (...) {
    failure = std::current_exception();
  }
  co_await all.wait();
  EXPECT_EQ(ran, started);
  if (failure) std::rethrow_exception(failure);
}

inline task<> groups() {
  EXPECT_EQ(co_await fibonacci(6), 8);
  const auto first = co_await goro::race(goro::sleep(1h), fibonacci(2));
  EXPECT_EQ(first.index(), 1);

  const goro::chan<int> meeting;
  std::vector<task<>> partners;
  partners.push_back([](goro::chan<int> c) -> task<> { co_await c.send(7); }(meeting));
  partners.push_back([](goro::chan<int> c) -> task<> { EXPECT_EQ(co_await c.recv(), 7); }(meeting));
  co_await goro::all(partners);

  test::ledger seen(5);
  goro::once once;
  int calls = 0;
  const auto count = [&] { ++calls; };
  const auto visit = [&](int item) -> task<> {
    co_await twice_if_need_be([&] { return once.call(count); });
    EXPECT_EQ(calls, 1);
    seen.mark(item);
  };
  (co_await goro::for_each(std::views::iota(0, 5), 3, visit)).value();
  EXPECT_EQ(seen.lost_or_doubled(), 0);
}

inline task<> channels() {
  using box = std::unique_ptr<int>;
  static constexpr int count = 20;
  struct large {  // Eight to a segment.
    box number;
    std::array<char, 200> padding;
  };
  const auto queue = goro::chan<large>(goro::unbounded);
  const goro::chan<large> idle(2);
  const auto send_all = [&]() -> task<> {
    for (int number = 0; number < count; ++number) {
      large value{std::make_unique<int>(number), {}};
      try {
        co_await goro::select(idle.recv(), queue.send(goro::moved(value)));
      } catch (const std::bad_alloc&) {
        EXPECT(value.number);  // It stays with its sender
      }
      if (value.number) co_await queue.send(goro::moved(value));
    }
  };
  const auto receive_all = [&]() -> task<> {
    std::vector cases{idle.recv(), queue.recv()};
    auto merge = goro::select(cases);
    for (int number = 0; number < count; ++number) {
      const auto next = co_await merge;
      EXPECT_EQ(*next.value->number, number);
    }
  };
  co_await goro::all(send_all(), receive_all());
}

inline task<> timers() {
  const goro::timer timer(1h);
  timer.reset(10us);
  co_await timer.wait();
  const goro::ticker ticker(10us);
  co_await ticker.tick();

  // A function that could not be started is a panic, and breaks the promise.
  goro::promise<> called;
  const auto heard = called.get_future();
  goro::after_func(10us, [kept = std::move(called)] { kept.set_value(); });
  const goro::result<> outcome = co_await heard;
  if (!outcome) throw std::bad_alloc();
}

inline task<> contexts() {
  const auto limit = goro::context().with_value(5).with_timeout(200us);
  const goro::promise<> stopped;
  const std::stop_callback on_stop(limit.stop_token(), [stopped] { stopped.set_value(); });
  const auto look_around = []() -> task<> {
    EXPECT_EQ(*goro::current_context().value<int>(), 5);
    co_await goro::shield(goro::yield());
    co_await test::forever();
  };
  const auto ended = co_await goro::with(limit, goro::timeout(1h, look_around()));
  EXPECT(ended.error() == std::errc::timed_out);
  (co_await stopped).value();

  const std::stop_source source;
  const goro::context adapted(source.get_token());
  EXPECT(adapted.after_func([] {}).stop());
}

inline task<> signals() {
  const goro::signal_set signals(SIGUSR1);
  const goro::signal_context interrupted(SIGUSR1);
  kill(getpid(), SIGUSR1);
  EXPECT_EQ(co_await signals.recv(), SIGUSR1);
  co_await interrupted.done();
}

inline task<> blocking_calls() {
  const auto call = [](int number) -> task<> {
    const auto spell = [number] { return std::string(40, static_cast<char>('a' + number)); };
    EXPECT_EQ(co_await goro::blocking(spell), spell());
  };
  (co_await goro::for_each(std::views::iota(0, 3), 3, call)).value();
  const net::resolver loopback = [](const std::string&) -> goro::detail::address_list {
    return std::vector{net::address::parse("127.0.0.1:0").value()};
  };
  EXPECT_EQ((co_await net::resolve("mock.test", loopback)).value().size(), 1);
}

/// GCC 12 cannot call a member of an awaited value in a template's lambda.
auto value_of(const auto& outcome) { return outcome.value(); }

/// Writes `size` bytes and some lines on one end, and checks them on the other.
template <class Writer, class Reader>
task<> carry(Writer to, Reader from, std::size_t size) {
  const std::string block = test::pattern(size), line(40, '-');
  const auto write = [&]() -> task<> {
    if constexpr (requires { to.write(line, line); }) {
      value_of(co_await to.write(line, "\n", block));
    } else {
      goro::buffered_writer<Writer> buffered(to);
      value_of(co_await buffered.write(line + '\n'));
      value_of(co_await buffered.write(block));
      value_of(co_await buffered.flush());
    }
  };
  const auto read = [&]() -> task<> {
    goro::buffered_reader<Reader> buffered(from, 32);
    const auto read_line = [&] { return buffered.read_line(); };
    EXPECT_EQ(value_of(co_await twice_if_need_be(read_line)), line);
    std::string got(size, ' ');
    value_of(co_await buffered.read_exact(got));
    EXPECT(got == block);
  };
  co_await goro::all(read(), write());
}

inline constexpr std::size_t beyond_buffers = 300'000, beyond_a_pipe = 70'000;

inline task<test::connection> connect() {
  const auto listener = net::listen("127.0.0.1:0").value();
  const auto both =
      co_await goro::all(net::dial(listener.local_address().to_string()), listener.accept());
  // The one that failed first has cancelled the other.
  if (std::get<0>(both).error() == std::errc::operation_canceled) (void)std::get<1>(both).value();
  co_return test::connection{std::get<0>(both).value(), std::get<1>(both).value()};
}

inline task<> tcp() {
  const test::connection link = co_await connect();
  link.client.set_option(SOL_SOCKET, SO_SNDBUF, 65'536).value();
  co_await carry(link.client, link.server, beyond_buffers);

  goro::detail::unique_fd copy(dup(link.server.native_handle()));
  try {
    const auto adopted = net::tcp_stream::adopt(copy.get()).value();
    copy.release();
  } catch (...) {
    EXPECT(fcntl(copy.get(), F_GETFD) >= 0);  // It was not taken.
    throw;
  }
}

/// Waits that must not end, since nothing is ready.
inline task<> readiness() {
  const auto expect_timeout = [](const auto& outcome) {
    if (outcome.error() != std::errc::timed_out) EXPECT(!(outcome.value(), true));
  };
  const auto ends = goro::pipe().value();
  expect_timeout(co_await goro::timeout(300us, ends.reader.readable()));
  expect_timeout(co_await goro::timeout(300us, goro::readable(ends.reader.native_handle())));

  const auto deaf = net::listen("127.0.0.1:0").value();
  listen(deaf.native_handle(), 0);
  const auto filler = (co_await net::dial(deaf.local_address())).value();
  (co_await deaf.readable()).value();
  expect_timeout(co_await goro::timeout(300us, net::dial(deaf.local_address())));
}

inline task<> unix_sockets() {
  const test::scratch_directory directory;
  const std::string path = directory / "socket";
  const goro::defer check([&] { EXPECT(access(path.c_str(), F_OK) != 0); });
  const auto listener = net::listen_unix(path).value();
  const auto client = (co_await net::dial_unix(path)).value();
  const auto server = (co_await listener.accept()).value();
  co_await carry(client, server, beyond_buffers);
}

inline task<> udp() {
  const auto server = net::listen_udp("127.0.0.1:0").value();
  const auto client = (co_await net::dial_udp(server.local_address().to_string())).value();
  const auto receive = [&]() -> task<> {
    std::array<char, 16> buffer{};
    const net::datagram got = (co_await server.recv_from(buffer)).value();
    EXPECT_EQ(std::string_view(buffer.data(), got.size), "datagram");
  };
  const auto send = [&]() -> task<> { (co_await client.send("datagram")).value(); };
  co_await goro::all(receive(), send());
}

inline task<> pipes() {
  const auto ends = goro::pipe().value();
  co_await carry(ends.writer, ends.reader, beyond_a_pipe);
}

inline task<> memory_streams() {
  const auto pair = goro::memory_stream_pair(64);
  co_await carry(pair.first, pair.second, 50);
}

inline task<> files() {
  const test::scratch_directory directory;
  const std::string path = directory / "file", text = test::pattern(beyond_buffers);
  (co_await goro::write_file(path, text)).value();
  const auto file = (co_await goro::file::open(path, goro::file::mode::read_write)).value();
  (co_await file.write_at("new", 1)).value();
  std::array<char, 4> start{};
  EXPECT_EQ((co_await file.read_at(start, 0)).value(), 4);
  EXPECT_EQ(std::string_view(&start[1], 3), "new");
  EXPECT((co_await goro::read_file(path)).value().substr(4) == text.substr(4));

  const std::string fifo = directory / "fifo";
  EXPECT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  const auto reader = (co_await goro::file::open(fifo)).value();
  const auto writer = (co_await goro::file::open(fifo, O_WRONLY)).value();
  co_await carry(writer, reader, beyond_a_pipe);
  EXPECT((co_await writer.sync()).error());  // Through the same path as a disk's, at no cost.
}

inline task<> diagnostics() {
  const goro::trace trace("/dev/null", goro::trace::least_max_bytes);
  const goro::chan<> nobody;
  const auto inspect = []() -> task<> {
    EXPECT(test::contains(goro::dump(), "goroutine"));
    EXPECT(goro::stats().goroutines > 0);
    co_return;
  };
  co_await goro::race(nobody.recv(), inspect());
}

#if defined(GORO_TEST_TLS)
inline const test::trusting_pair the_tls_configs;  ///< Made before any fault is.

inline task<> tls() {
  using stream = goro::tls::stream<goro::memory_stream>;
  const auto pair = goro::memory_stream_pair();
  const auto shake = [](task<goro::result<stream>> handshake) -> task<stream> {
    co_return (co_await handshake).value();
  };
  auto client = shake(goro::tls::client(pair.first, "localhost", the_tls_configs.client));
  auto server = shake(goro::tls::server(pair.second, the_tls_configs.server));
  const auto ends = co_await goro::all(std::move(client), std::move(server));
  co_await carry(std::get<0>(ends), std::get<1>(ends), 50);
}
#endif

struct workload {
  const char* name;
  task<> (*run)();
};

inline const std::vector<workload> without_descriptors{
    {"goroutines", goroutines},
    {"groups", groups},
    {"channels", channels},
    {"timers", timers},
    {"contexts", contexts},
    {"signals", signals},
    {"blocking calls", blocking_calls},
    {"diagnostics", diagnostics},
    {"memory streams", memory_streams},
#if defined(GORO_TEST_TLS)
    {"TLS", tls},
#endif
};

inline const std::vector<workload> with_descriptors{
    {"TCP", tcp}, {"readiness", readiness}, {"Unix sockets", unix_sockets},
    {"UDP", udp}, {"pipes", pipes},         {"files", files},
};

}  // namespace workloads
