#include "../support.hpp"

#include <set>

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using goro::task;

std::string this_line(int offset, std::source_location where = std::source_location::current()) {
  return fmt::format("simulate_test.cpp:{}", static_cast<int>(where.line()) + offset);
}

template <class Exception, class Fn>
std::string failure_of(const goro::simulation& setup, Fn fn) {
  try {
    (void)goro::simulate(setup, fn);
  } catch (const Exception& thrown) {
    return thrown.what();
  }
  return "no failure";
}

task<> note_twice(std::string& story, char letter) {
  story += letter;
  co_await goro::yield();
  story += letter;
}

/// What happened in which order, in a program that uses every kind of choice.
task<std::string> tell_story() {
  std::string story;
  goro::chan<int> left(1), right(1);
  goro::mutex lock;
  goro::wait_group group;
  for (const char letter : {'a', 'b', 'c'}) {
    group.go([&, letter]() -> task<> {
      const auto guard = co_await lock.lock();
      co_await goro::sleep(2ms);
      const auto won = co_await goro::select(left.send(1), right.send(2), goro::sleep(1s));
      story += fmt::format("{}{}", letter, won.index());
    });
  }
  co_await goro::all(note_twice(story, 'x'), note_twice(story, 'y'));
  co_await goro::blocking([&story] { story += 'z'; });
  co_await group.wait();
  co_return story + std::to_string(goro::clock::now().time_since_epoch().count());
}

TEST_CASE("a seed replays exactly, and other seeds tell other stories") {
  std::set<std::string> stories;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const std::string story = goro::simulate(seed, tell_story);
    REQUIRE(goro::simulate(seed, tell_story) == story);
    stories.insert(story);
  }
  CHECK(stories.size() > 30);
}

TEST_CASE("simulations on several threads disturb neither each other nor a real runtime") {
  std::vector<std::string> alone;
  for (unsigned seed = 0; seed < 100; ++seed) alone.push_back(goro::simulate(seed, tell_story));
  const auto replay = [&alone] {
    for (unsigned seed = 0; seed < alone.size(); ++seed) {
      EXPECT_EQ(goro::simulate(seed, tell_story), alone[seed]);
    }
  };
  test::run({.procs = 2}, [&]() -> task<> {
    const std::jthread first(replay), second(replay);
    const auto began = std::chrono::steady_clock::now();
    co_await goro::blocking(replay);
    co_await goro::sleep(5ms);
    const auto time = goro::clock::now();
    EXPECT(began + 5ms <= time && time <= std::chrono::steady_clock::now());
  });
}

TEST_CASE("every kind of timer follows the virtual clock to the nanosecond") {
  const test::watchdog guard;
  goro::explore(20, []() -> task<> {
    const auto began = goro::clock::now();
    const goro::chan<> silent, called(1);
    const auto outcome = co_await goro::timeout(1h, silent.recv());
    EXPECT(outcome.error() == std::errc::timed_out && goro::clock::now() == began + 1h);

    const goro::ticker daily(24h);
    for (int day = 0; day < 365; ++day) co_await daily.tick();
    EXPECT(goro::clock::now() == began + 1h + 365 * 24h);

    const auto later = goro::clock::now();
    const goro::context limit = goro::context().with_timeout(2h + 1ns);
    goro::after_func(2h, [&called] { called.close(); });
    co_await called.recv();
    EXPECT(!limit.err());
    co_await limit.done();
    EXPECT(goro::clock::now() == later + 2h + 1ns);
  });
  const auto before = std::chrono::steady_clock::now();
  const auto time = goro::clock::now();
  CHECK((before <= time && time <= std::chrono::steady_clock::now()));
}

TEST_CASE("an after_func that is still due when a simulation ends is freed, and not called") {
  const auto calls = std::make_shared<int>(0);
  goro::simulate(1, [&] { goro::after_func(1h, [calls] { ++*calls; }); });
  CHECK(calls.use_count() == 1);
  CHECK(*calls == 0);
}

TEST_CASE("a panic from a plain call names the line of that call") {
  const auto close_twice = [] {
    const goro::chan<int> c;
    c.close();
    c.close();
  };
  CHECK_THAT(failure_of<goro::closed_channel>({}, close_twice), ContainsSubstring(this_line(-2)));
  const auto count_down = [] { goro::wait_group().done(); };
  CHECK_THAT(failure_of<goro::panic>({}, count_down), ContainsSubstring(this_line(-1)));
  const auto release = [] { goro::semaphore(1).release(); };
  CHECK_THAT(failure_of<goro::panic>({}, release), ContainsSubstring(this_line(-1)));
}

TEST_CASE("time passes for a goroutine that polls with yield") {
  const auto spin = []() -> task<> {
    for (;;) co_await goro::yield();
  };
  const auto main = [&]() -> task<goro::result<>> { co_return co_await goro::timeout(1h, spin()); };
  CHECK(goro::simulate(1, main).error() == std::errc::timed_out);
}

TEST_CASE("some seed keeps one goroutine waiting through a hundred steps of the others") {
  const auto overtakes = []() -> task<bool> {
    bool ran = false;
    const goro::chan<int> ball;
    goro::wait_group group;
    group.go([&] { ran = true; });
    group.go([&]() -> task<> {
      for (int hit = 0; hit < 25; ++hit) co_await ball.send(hit);
    });
    for (int hit = 0; hit < 25; ++hit) co_await ball.recv();
    const bool overtaken = !ran;
    co_await group.wait();
    co_return overtaken;
  };
  std::set<bool> seen;
  for (unsigned seed = 0; seed < 200; ++seed) seen.insert(goro::simulate(seed, overtakes));
  CHECK(seen.size() == 2);
}

TEST_CASE("simulate passes arguments in, and a value or an exception out") {
  const auto add = [](std::unique_ptr<int> a, int b) { return *a + b; };
  CHECK(goro::simulate(1, add, std::make_unique<int>(2), 3) == 5);
  CHECK_THROWS_AS(goro::simulate(1, [] { throw std::range_error("no"); }), std::range_error);
  CHECK(goro::num_goroutines() == 0);
  CHECK_THROWS_AS(goro::go([] {}), goro::panic);
}

TEST_CASE("after goexit in the main goroutine, a simulation waits for the others") {
  bool woke = false;
  goro::simulate(1, [&]() -> task<> {
    goro::go([&]() -> task<> {
      co_await goro::sleep(1h);
      woke = true;
    });
    co_await goro::goexit();
  });
  CHECK(woke);
}

TEST_CASE("a goroutine that can finish without time passing is no leak") {
  int finished = 0;
  goro::explore(50, [&] { goro::go(+[](int* count) { ++*count; }, &finished); });
  CHECK(finished == 50);
}

TEST_CASE("a goroutine that sleeps past the end is a leak, and a stuck main a deadlock") {
  const auto sleeper = []() -> task<> { co_await goro::sleep(1s); };
  const auto leaves = [&] { goro::go(sleeper); };
  CHECK_THAT(failure_of<goro::leak>({}, leaves), ContainsSubstring(this_line(-2)));
  const auto stuck = []() -> task<> { co_await goro::select(); };
  CHECK_THAT(failure_of<goro::deadlock>({}, stuck), ContainsSubstring(this_line(-1)));
}

TEST_CASE("a program that never ends is stopped at max_steps") {
  const auto endless = []() -> task<> {
    for (;;) co_await goro::sleep(1s);
  };
  CHECK_THAT(failure_of<goro::deadlock>({.max_steps = 500}, endless),
             ContainsSubstring("after 500 steps"));
  const auto spin = []() -> task<> {
    for (;;) co_await goro::yield();
  };
  CHECK_THAT(failure_of<goro::leak>({.max_steps = 500}, [&] { goro::go(spin); }),
             ContainsSubstring("after 500 steps"));
}

TEST_CASE("an exception that leaves a goroutine fails the simulation, with each line it passed") {
  const auto inner = []() -> task<> {
    const goro::chan<int> c;
    c.close();
    co_await c.send(1);
  };
  const auto outer = [&]() -> task<> { co_await inner(); };
  const std::string report = failure_of<goro::panic>({}, [&] { goro::go(outer); });
  for (const int up : {-4, -2, -1}) CHECK_THAT(report, ContainsSubstring(this_line(up)));
  CHECK_THAT(report, ContainsSubstring("send on a closed channel"));
  CHECK_THAT(failure_of<goro::panic>({}, [] { (void)goro::spawn([] { throw 7; }); }),
             ContainsSubstring("unknown type"));
}

TEST_CASE("explore names the first seed that fails, which then replays") {
  const auto fragile = []() -> task<goro::result<>> {
    const std::string story = co_await tell_story();
    if (story.starts_with("yxy")) co_return std::errc::bad_message;
    co_return {};
  };
  try {
    goro::explore({.seed = 100}, 1000, fragile);
    FAIL("no seed failed");
  } catch (const goro::failed_seed& failure) {
    CHECK_THAT(failure.what(),
               ContainsSubstring(fmt::format("goro::simulate({}, fn)", failure.seed())));
    CHECK_THROWS_AS(std::rethrow_exception(failure.cause()), std::system_error);
    CHECK(goro::simulate(failure.seed(), fragile).error() == std::errc::bad_message);
    REQUIRE(failure.seed() >= 100);
    for (std::uint64_t seed = 100; seed < failure.seed(); ++seed) {
      CHECK(goro::simulate(seed, fragile).has_value());
    }
  }
  CHECK_THROWS_WITH(goro::explore(0, fragile), ContainsSubstring("at least 1 run"));
}

TEST_CASE("a simulation refuses what would let the world outside in") {
  const auto refusal = [](auto fn) { return failure_of<goro::panic>({}, fn); };
  const auto real_io = ContainsSubstring("real I/O is not possible in a simulation");
  CHECK_THAT(refusal([] { (void)goro::net::listen("127.0.0.1:0"); }), real_io);
  CHECK_THAT(refusal([] { (void)goro::pipe(); }), real_io);
  CHECK_THAT(refusal([] { return goro::read_file("/dev/null"); }), real_io);
  CHECK_THAT(refusal([] { return goro::net::resolve("localhost"); }), real_io);
  CHECK_THAT(refusal([] { const goro::signal_set signals{SIGUSR1}; }), real_io);
  CHECK_THAT(refusal([] { const goro::runtime real; }), ContainsSubstring("real runtime"));
  CHECK_THAT(refusal([] { goro::simulate(1, [] {}); }), ContainsSubstring("inside a goroutine"));
  CHECK_THAT(
      refusal([]() -> task<> { co_await goro::blocking([] { goro::chan<>().blocking_recv(); }); }),
      ContainsSubstring("one thread"));

  const auto listener = goro::net::listen("127.0.0.1:0").value();
  const std::string address = listener.local_address().to_string();
  CHECK_THAT(refusal([&]() -> task<> { (void)co_await goro::net::dial(address); }), real_io);
  CHECK_THAT(refusal([&]() -> task<> { (void)co_await listener.accept(); }), real_io);
  test::run_on_1([&]() -> task<> {
    const auto client = co_await goro::net::dial(address);
    const auto served = co_await listener.accept();
    EXPECT(client && served);
  });
}

TEST_CASE("a simulation keeps to its one thread") {
  const test::watchdog guard;
  goro::simulate(1, [home = std::this_thread::get_id()]() -> task<> {
    goro::set_procs(4);
    EXPECT_EQ(goro::procs(), 1);
    const std::thread::id used = co_await goro::blocking([] { return std::this_thread::get_id(); });
    EXPECT(used == home);
  });
}

template <class Body>
void simulated_and_real(Body body) {
  test::run_on_1_2_16(body);
  const test::watchdog guard;
  goro::explore(20, body);
}

static_assert(goro::reader<goro::memory_stream> && goro::writer<goro::memory_stream>);

task<> write_lines(goro::memory_stream out, char letter) {
  for (std::size_t length = 1; length <= 20; ++length) {
    const std::string line = std::string(length, letter) + '\n';
    EXPECT_EQ((co_await out.write(line)).count(), line.size());
  }
}

task<> echo(goro::memory_stream peer) { EXPECT(co_await goro::copy(peer, peer)); }

TEST_CASE("a memory stream carries every write whole and in order, and then its end") {
  simulated_and_real([]() -> task<> {
    auto ends = goro::memory_stream_pair(7);
    goro::go(echo, std::move(ends.second));
    goro::go([out = ends.first]() -> task<> {
      co_await goro::all(write_lines(out, 'a'), write_lines(out, 'b'));
      EXPECT(out.shutdown_write());
    });
    goro::buffered_reader in(ends.first);
    std::array<std::size_t, 2> lengths{};
    for (int lines = 0; lines < 40; ++lines) {
      const std::string line = (co_await in.read_line()).value();
      EXPECT_EQ(line, std::string(++lengths[line[0] == 'b' ? 1 : 0], line[0]));
    }
    EXPECT((co_await in.read_line()).error() == goro::errc::eof);
  });
}

TEST_CASE("a wait on a memory stream that is cancelled says how far it got") {
  simulated_and_real([]() -> task<> {
    const auto ends = goro::memory_stream_pair(4);
    std::string room(4, '.');
    const auto nothing = co_await goro::timeout(1ms, ends.second.read(room));
    EXPECT(nothing.error() == std::errc::timed_out);
    EXPECT_EQ((co_await goro::select(ends.second.readable(), goro::otherwise)).index(), 1);

    const auto limit = goro::context().with_cancel();
    auto writer = goro::spawn([&] { return goro::with(limit, ends.first.write("abcdef")); });
    EXPECT(co_await ends.second.readable());
    limit.cancel();
    const goro::io_result part = co_await writer;
    EXPECT(part.error() == std::errc::operation_canceled && part.count() == 4);
    EXPECT(co_await ends.second.read_exact(room));
    EXPECT_EQ(room, "abcd");
  });
}

TEST_CASE("closing a memory stream ends the waits on both of its ends") {
  simulated_and_real([]() -> task<> {
    const auto ends = goro::memory_stream_pair(2);
    std::string room(8, '.');
    EXPECT((co_await ends.first.read(std::span(room).first(0))).error() ==
           std::errc::invalid_argument);
    auto own = goro::spawn([&] { return ends.first.write("abc"); });
    auto other = goro::spawn([&] { return ends.second.write("xyz"); });
    EXPECT(co_await ends.second.readable());
    ends.first.close();
    EXPECT((co_await own).error() == goro::errc::closed);
    EXPECT((co_await other).error() == std::errc::broken_pipe);
    EXPECT((co_await ends.first.read(room)).error() == goro::errc::closed);
    EXPECT(ends.first.shutdown_write().error() == goro::errc::closed);
    const goro::io_result rest = co_await ends.second.read_exact(room);
    EXPECT(rest.error() == goro::errc::eof && rest.count() == 2);
  });
  CHECK_THROWS_WITH(goro::memory_stream_pair(0), ContainsSubstring("at least 1"));
}

}  // namespace
