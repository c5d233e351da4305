#include "sched/vitals.hpp"

#include <barrier>
#include <filesystem>

namespace {

using namespace std::chrono_literals;

TEST_CASE("stats counts goroutines by state, and those in each queue") {
  test::run({.procs = 1, .time_slice = 1h}, []() -> goro::task<> {
    const goro::chan<> gate;
    for (int i = 0; i < 5; ++i) goro::go([gate]() -> goro::task<> { co_await gate.recv(); });
    co_await test::until([] { return goro::stats().waiting == 5; });
    for (int i = 0; i < 300; ++i) goro::go([] {});
    const goro::statistics now = goro::stats();
    EXPECT_EQ(now.started, 306);
    EXPECT_EQ(now.waiting, 5);
    EXPECT_EQ(now.goroutines, now.running + now.runnable + 5);
    if (now.hand_offs == 0) {  // The thread may have slept, say on a page fault.
      EXPECT_EQ(now.runnable, 300);
      EXPECT_EQ(now.local_queues.at(0) + now.global_queue, 300);
      EXPECT(now.global_queue > 0);
    }
    EXPECT(now.stack_bytes >= std::size_t{5} * 64 && now.pool_bytes > now.stack_bytes);
  });
}

TEST_CASE("stats counts I/O, threads, hand-offs, preemptions and steals") {
  test::run_on_1([]() -> goro::task<> {
    const test::connection link = co_await test::connect();
    const std::uint64_t before = goro::stats().completions;
    const auto server = goro::spawn(test::echo, link.server);
    co_await test::until([] { return goro::stats().submissions > goro::stats().completions; });
    co_await test::check_echo(link.client);
    EXPECT(goro::stats().completions > before);
    EXPECT_EQ(co_await goro::blocking([] { return goro::stats().blocking_threads; }), 1);

    const auto over = std::make_shared<std::atomic<bool>>();
    const auto hog = goro::spawn([over] {
      while (!over->load(std::memory_order_relaxed)) {}
    });
    co_await test::until([] { return goro::stats().preemptions > 0; });
    EXPECT(goro::stats().hand_offs > 0 && goro::stats().threads > 1);
    EXPECT_EQ(goro::stats().steals, 0);
    *over = true;
    co_await hog;

    goro::set_procs(2);
    while (goro::stats().steals == 0) {
      for (int i = 0; i < 100; ++i) goro::go([] {});
      co_await goro::yield();
    }
    EXPECT_EQ(goro::stats().local_queues.size(), 2);
  });
}

TEST_CASE("the histogram of delays sees goroutines that are kept from their P") {
  test::run({.procs = 1, .time_slice = 1h}, []() -> goro::task<> {
    EXPECT(goro::delay_histogram().quantile(0.5) == 0us);
    EXPECT_THROWS(goro::panic, "from 0 to 1", goro::delay_histogram().quantile(2));
    while (goro::stats().scheduling_delay.samples() < 40) {
      goro::go([] {
        for (const auto until = goro::clock::now() + 300us; goro::clock::now() < until;) {}
      });
      for (int i = 0; i < 5; ++i) goro::go([] {});  // So most of those sampled are behind it.
      co_await goro::yield();
    }
    const goro::delay_histogram delays = goro::stats().scheduling_delay;
    EXPECT(delays.quantile(1) >= 512us);
    EXPECT(delays.quantile(0) <= delays.quantile(1));
  });
}

/// A file that exists only in memory.
struct scratch_file {
  goro::detail::unique_fd file{memfd_create("trace", MFD_CLOEXEC)};
  std::string path = fmt::format("/proc/self/fd/{}", file.get());

  [[nodiscard]] std::size_t lines_with(std::string_view part) const {
    std::ifstream in(path);
    std::size_t count = 0;
    for (std::string line; std::getline(in, line);) count += test::contains(line, part) ? 1U : 0U;
    return count;
  }
};

goro::task<> answer(goro::chan<int> in, goro::chan<int> out) {
  while (const auto n = co_await in.recv()) co_await out.send(*n);
}

goro::task<> rally(int rounds) {
  const goro::chan<int> ping(1), pong(1);
  const auto partner = goro::spawn(answer, ping, pong);
  for (int i = 0; i < rounds; ++i) {
    co_await ping.send(i);
    co_await pong.recv();
  }
  ping.close();
  co_await partner;
}

TEST_CASE("a trace has a track for the P, a slice for each run and an arrow for each wake-up") {
  const scratch_file out;
  goro::trace recording(out.path);
  test::run_on_1([] { return rally(100); });
  CHECK(recording.stop());
  CHECK(recording.stop());
  CHECK(out.lines_with(R"("name":"P0")") == 1);
  // A checkpoint can let a partner in early, which spares a wait.
  CHECK(out.lines_with(R"("name":"answer (trace_test.cpp:)") > 50);
  CHECK(out.lines_with(R"("waited for":"a receive from a channel")") > 100);
  CHECK(out.lines_with(R"("ph":"s")") > 100);
  CHECK(out.lines_with(R"("ph":"s")") == out.lines_with(R"("ph":"f")"));
  CHECK(out.lines_with(R"("lost_events":0})") == 1);
}

TEST_CASE("a trace of a busy runtime keeps the newest events that fit its bound") {
  test::run_on_1_2_16([]() -> goro::task<> {
    std::atomic<bool> over = false;
    goro::wait_group others;
    for (int i = 0; i < 3; ++i) {
      others.go([&]() -> goro::task<> {
        while (!over) co_await rally(10);
      });
    }
    const scratch_file out;
    goro::trace recording(out.path, goro::trace::least_max_bytes);
    co_await rally(2000);
    EXPECT(recording.stop());
    over = true;
    co_await others.wait();
    EXPECT(out.lines_with(R"("cat":"run")") > 0);
    EXPECT(out.lines_with(R"("cat":"run")") < goro::trace::least_max_bytes / 48);
    EXPECT_EQ(out.lines_with(R"("lost_events":0})"), 0);
  });
}

TEST_CASE("a trace refuses a second one, a tiny bound and a file that cannot be written") {
  const scratch_file out;
  CHECK_THROWS_AS(goro::trace(out.path, 100), goro::panic);
  CHECK_THROWS_AS(goro::trace(out.path + "/below"), std::system_error);
  goro::trace recording("/dev/full");
  CHECK_THROWS_AS(goro::trace(out.path), goro::panic);
  CHECK(recording.stop().error() == std::errc::no_space_on_device);
}

TEST_CASE("GORO_TRACE records a whole run") {
  const auto child = test::run_in_child([] {
    const scratch_file out;
    setenv("GORO_TRACE", out.path.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): the only thread
    goro::run([]() -> goro::task<> { co_await goro::sleep(1ms); });
    EXPECT(out.lines_with(R"("cat":"run")") >= 2);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("runs that start at once do not fight over GORO_TRACE") {
  const auto child = test::run_in_child([] {
    setenv("GORO_TRACE", "/dev/null", 1);  // NOLINT(concurrency-mt-unsafe): the only thread
    std::barrier start(2);
    const auto run_often = [&] {
      for (int round = 0; round < 20; ++round) {
        start.arrive_and_wait();
        EXPECT_EQ(goro::run({.procs = 1}, [round] { return round; }), round);
      }
    };
    const std::jthread other(run_often);
    run_often();
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("any bytes become a JSON string") {
  using goro::detail::json_string;
  CHECK(json_string("a\"b\\c\n") == R"("a\u0022b\u005cc\u000a")");
  CHECK(json_string("\xc3\xa9\xf0\x9f\x90\xb9") == "\"\xc3\xa9\xf0\x9f\x90\xb9\"");
  for (const char* malformed : {"\xff\x80", "\xc0\xaf", "\xe2\x82"}) {
    CHECK(json_string(malformed) == R"("\ufffd\ufffd")");
  }
  CHECK(json_string("\xed\xa0\x80") == R"("\ufffd\ufffd\ufffd")");
}

}  // namespace
