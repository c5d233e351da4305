// Buffers, copying and signals.
#include "helpers.hpp"

using namespace std::chrono_literals;
using goro::task;

static_assert(goro::reader<goro::net::tcp_stream> && goro::writer<goro::net::unix_stream>);
static_assert(goro::reader<goro::file> && goro::writer<goro::file>);
static_assert(!goro::writer<goro::pipe_reader> && !goro::reader<goro::pipe_writer>);

namespace {

/// Gives its text at most `step` bytes at a time.
struct trickle {
  task<goro::result<std::size_t>> read(std::span<std::byte> room) {
    if (text.empty()) co_return goro::errc::eof;
    const std::size_t count =
        text.copy(reinterpret_cast<char*>(room.data()), std::min(room.size(), step));
    text.remove_prefix(count);
    co_return count;
  }

  std::string_view text;
  std::size_t step;
};

bool has_default_action(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_DFL;
}

}  // namespace

TEST_CASE("lines are the same however the bytes arrive") {
  test::run_on_1([]() -> task<> {
    for (std::size_t step = 1; step < 12; ++step) {
      goro::buffered_reader lines(trickle{"one\n\ntwo\r\na\rb\n12345678\r\nlast", step}, step);
      for (const std::string_view wanted : {"one", "", "two", "a\rb", "12345678", "last"}) {
        EXPECT_EQ((co_await lines.read_line(8)).value(), wanted);
      }
      EXPECT((co_await lines.read_line()).error() == goro::errc::eof);
    }
  });
}

TEST_CASE("an endless line is an error that costs little memory and loses nothing") {
  test::run_on_1([]() -> task<> {
    goro::buffered_reader zeros((co_await goro::file::open("/dev/zero")).value());
    EXPECT((co_await zeros.read_line()).error() == goro::errc::line_too_long);
    EXPECT(zeros.buffered().size() <= 2 * zeros.default_line_limit);

    goro::buffered_reader lines(trickle{"123456789\n", 100});
    EXPECT((co_await lines.read_line(8)).error() == goro::errc::line_too_long);
    EXPECT_EQ((co_await lines.read_line(9)).value(), "123456789");
  });
}

TEST_CASE("a cancelled read_line keeps its partial line, and readable knows of it") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    goro::buffered_reader lines(link.server);
    EXPECT_EQ((co_await goro::select(lines.readable(), goro::otherwise)).index(), 1);
    EXPECT(co_await link.client.write("half "));
    while (lines.buffered().empty()) {
      EXPECT((co_await goro::timeout(2ms, lines.read_line())).error() == std::errc::timed_out);
    }
    EXPECT_EQ((co_await goro::select(lines.readable(), goro::otherwise)).index(), 0);
    EXPECT(co_await link.client.write("a line\n"));
    EXPECT_EQ((co_await lines.read_line()).value(), "half a line");
  });
}

TEST_CASE("lines, exact reads and a copy share one buffer") {
  test::run_on_1([]() -> task<> {
    const std::string body = test::pattern(100'000), text = "head\n1234" + body;
    goro::buffered_reader source(trickle{text, 5000});
    EXPECT_EQ((co_await source.read_line()).value(), "head");
    source.consume(1);
    std::string field(3, ' ');
    EXPECT((co_await source.read_exact(field)) && field == "234");
    EXPECT_THROWS(goro::panic, "more bytes than", source.consume(1 << 20));
    EXPECT(co_await test::read_all(std::move(source)) == body);
  });
}

TEST_CASE("a buffered writer holds small writes back, and keeps the order") {
  test::run_on_1([]() -> task<> {
    goro::buffered_writer out(test::string_sink{}, 8);
    EXPECT_EQ((co_await out.write("abc")).value(), 3);
    EXPECT_EQ(out.sink().text, "");
    EXPECT(co_await out.write("0123456789"));
    out.append("z");
    EXPECT_EQ(out.sink().text, "abc0123456789");
    EXPECT_EQ((co_await out.flush()).value(), 1);
    EXPECT_EQ(out.sink().text, "abc0123456789z");
  });
}

TEST_CASE("a cancelled flush is finished by the next") {
  test::run_on_1([]() -> task<> {
    const auto ends = goro::pipe().value();
    const std::string text = test::pattern(1 << 20);
    goro::buffered_writer out(ends.writer);
    out.append(text);
    EXPECT((co_await goro::timeout(5ms, out.flush())).error() == std::errc::timed_out);
    const auto received = goro::spawn(test::read_all<goro::pipe_reader>, ends.reader);
    EXPECT(co_await out.flush());
    ends.writer.close();
    EXPECT(co_await received == text);
  });
}

TEST_CASE("copy gives the error of either side, with the count so far") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    EXPECT(co_await link.client.write("abc"));
    EXPECT(co_await link.server.readable());
    link.server.set_idle_timeout(100ms);
    test::string_sink sink;
    const goro::io_result cut = co_await goro::copy(sink, link.server);
    EXPECT(cut.error() == std::errc::timed_out && cut.count() == 3);

    link.client.close();
    trickle source{"abc", 1};
    EXPECT((co_await goro::copy(link.client, source)).error() == goro::errc::closed);
  });
}

TEST_CASE("an I/O error is the call's own, whatever errno is on the threads that it passes") {
  test::run({.procs = 4, .time_slice = 50us}, []() -> task<> {
    const auto mover = []() -> task<> {
      for (int moves = 0; moves < 5;) {
        const auto ends = goro::pipe().value();
        ends.reader.close();
        const pid_t before = gettid();
        std::this_thread::sleep_for(200us);  // Loses the P, and so the thread.
        errno = EDOM;
        const goro::io_result wrote = co_await ends.writer.write("x");
        errno = ERANGE;
        EXPECT(wrote.error() == std::errc::broken_pipe);
        if (gettid() != before) ++moves;
      }
    };
    goro::wait_group movers;
    for (int count = 0; count < 8; ++count) movers.go(mover);
    co_await movers.wait();
  });
}

TEST_CASE("a signal reaches every set that names it, whichever thread gets it") {
  test::run_on_1_2_16([]() -> task<> {
    const goro::signal_set both(SIGUSR1, SIGUSR2), second(SIGUSR2);
    kill(getpid(), SIGUSR1);
    EXPECT_EQ(co_await both.recv(), SIGUSR1);
    EXPECT_EQ((co_await goro::select(both.recv(), second.recv(), goro::sleep(1ms))).index(), 2);

    (void)raise(SIGUSR2);
    EXPECT_EQ(co_await both.recv(), SIGUSR2);
    EXPECT_EQ(co_await second.recv(), SIGUSR2);

    std::thread([] { (void)raise(SIGUSR1); }).join();
    EXPECT_EQ((co_await goro::timeout(1h, both.recv())).value(), SIGUSR1);
  });
}

#if !defined(__SANITIZE_THREAD__) || defined(__clang__)  // See raw_sleep.hpp.
TEST_CASE("a signal that comes just as a thread falls asleep is handled") {
  // The first handler's signal is held back until it returns, right before the next sleep.
  static goro::detail::doorbell bell;
  (void)std::signal(SIGUSR1, [](int) { (void)raise(SIGUSR2); });
  (void)std::signal(SIGUSR2, [](int) { bell.ring(); });
  const goro::defer restore([] {
    for (const int signal : {SIGUSR1, SIGUSR2}) (void)std::signal(signal, SIG_DFL);
  });
  const test::watchdog guard;
  const std::jthread sender([sleeper = pthread_self()] {
    std::this_thread::sleep_for(10ms);
    pthread_kill(sleeper, SIGUSR1);
  });
  CHECK(bell.wait());
}
#endif

TEST_CASE("a signal's action comes back when its last set is stopped or dropped") {
  test::run_on_1([]() -> task<> {
    {
      const goro::signal_set kept(SIGUSR1), stopped(SIGUSR1, SIGUSR2);
      goro::after_func(1ms, [stopped] { stopped.stop(); });
      EXPECT(!co_await stopped.recv());
      EXPECT(!has_default_action(SIGUSR1) && has_default_action(SIGUSR2));
    }
    co_await test::until([] { return has_default_action(SIGUSR1); });
  });
}

TEST_CASE("a signal context made before the runtime ends the I/O under it, and names its cause") {
  const auto stopping = goro::signal_context(SIGUSR1, SIGHUP);
  test::run_on_1([&]() -> task<> {
    const auto listener = test::listen();
    goro::after_func(1ms, [] { kill(getpid(), SIGHUP); });
    const auto accepted = co_await goro::with(stopping, listener.accept());
    EXPECT(accepted.error() == std::errc::operation_canceled);
  });
  CHECK(stopping.cause().value() == SIGHUP);
  CHECK(test::contains(stopping.cause().message(), "Hangup"));
  CHECK(!has_default_action(SIGUSR1));
  stopping.cancel();
  CHECK(has_default_action(SIGUSR1));
}

TEST_CASE("a signal that cannot be waited for is refused") {
  test::run_on_1([] {
    EXPECT_THROWS(goro::panic, "not the number", goro::signal_set(0));
    EXPECT_THROWS(goro::panic, "cannot be caught", goro::signal_set(SIGUSR1, SIGKILL));
    EXPECT_THROWS(goro::panic, "fault", goro::signal_context(SIGSEGV));
    EXPECT_THROWS(goro::panic, "preempt_signal", goro::signal_set(SIGURG));
    EXPECT(has_default_action(SIGUSR1));
  });
}

TEST_CASE("a buffered_reader gives back the room that one long request took") {
  const int way = GENERATE(0, 1, 2);
  test::run_on_1([way]() -> goro::task<> {
    constexpr std::size_t large = 1 << 20;
    const auto ends = goro::memory_stream_pair(2 * large);
    const std::string sent = std::string(large, 'x') + "\nnext";
    EXPECT(co_await ends.first.write(sent));
    goro::buffered_reader in(ends.second);
    while (in.buffered().size() < sent.size()) EXPECT(co_await in.fill());
    EXPECT(in.capacity() > large);
    if (way == 0) {
      EXPECT(co_await in.read_line(large));
    } else {
      in.consume(large + 1);
      if (way == 1) EXPECT(co_await in.readable());
      if (way == 2) EXPECT(!co_await goro::timeout(0s, in.fill()));
    }
    EXPECT_EQ(in.capacity(), in.default_capacity);
    EXPECT_EQ(in.buffered(), "next");
  });
}
