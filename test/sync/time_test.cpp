#include "fixtures.hpp"

#include <limits>

using namespace std::chrono_literals;
using goro::task;

namespace {

auto now() { return goro::clock::now(); }

/// Takes what a timer or ticker has to give at this moment.
task<bool> fired(goro::timer t) {
  co_return (co_await goro::select(t.wait(), goro::otherwise)).index() == 0;
}
task<bool> ticked(goro::ticker k) {
  co_return (co_await goro::select(k.tick(), goro::otherwise)).index() == 0;
}

template <class Duration>
task<> expect_due_at_once(Duration delay) {
  co_await goro::sleep(delay);
  const auto chosen = co_await goro::select(goro::sleep(delay), goro::otherwise);
  EXPECT_EQ(chosen.index(), 0);
  EXPECT(co_await fired(goro::timer(delay)));
  EXPECT_EQ(goro::context().with_timeout(delay).err(), std::errc::timed_out);
  const goro::chan<> ran;
  goro::after_func(delay, [ran] { ran.close(); });
  EXPECT(!co_await ran.recv());
}

template <class Duration>
task<> expect_never_due(Duration delay) {
  const goro::timer t(delay);
  const goro::ticker k(delay);
  const auto ctx = goro::context().with_timeout(delay);
  const auto call = goro::after_func(delay, [] { EXPECT(false); });
  const auto chosen =
      co_await goro::select(goro::sleep(1ms), goro::sleep(delay), t.wait(), k.tick(), ctx.done());
  EXPECT_EQ(chosen.index(), 0);
  EXPECT(co_await goro::timeout(delay, goro::sleep(100us)));
  EXPECT(call.stop());
}

}  // namespace

TEST_CASE("no sleep ends early, idle or loaded") {
  test::run_on_1_2_16([]() -> task<> {
    for (const int sleepers : {1, 50}) {
      co_await test::in_parallel(sleepers, [](int i) -> task<> {
        for (const auto base : {1us, 50us, 200us, 1'000us}) {
          const auto delay = base + i * 7us;
          const auto start = now();
          co_await goro::sleep(delay);
          EXPECT(now() >= start + delay);
          const auto when = now() + delay;
          co_await goro::sleep_until(when);
          EXPECT(now() >= when);
        }
      });
    }
  });
}

TEST_CASE("fifty staggered sleepers are never early on any backend, and do not spin") {
  const auto backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  test::run({.procs = 2, .backend = backend}, []() -> task<> {
    constexpr int sleepers = 50, naps = 10;
    const std::clock_t before = std::clock();
    co_await test::in_parallel(sleepers, [](int i) -> task<> {
      co_await goro::sleep(i * 400us);
      for (int nap = 0; nap < naps; ++nap) {
        const auto due = now() + (nap % 2 == 0 ? 50us : 40ms);
        co_await goro::sleep_until(due);
        EXPECT(now() >= due);
      }
    });
    const auto used = (std::clock() - before) * 1us * (1'000'000 / CLOCKS_PER_SEC);
    fmt::print("{} us of CPU for each sleep\n", used.count() / sleepers / naps);
    if (!test::sanitized) EXPECT(used < 150ms);  // Of the 220 that it takes.
  });
}

TEST_CASE("a short sleep is not rounded up to a millisecond on any backend") {
  for (const auto backend : {goro::backend::automatic, goro::backend::epoll}) {
    test::run({.procs = 1, .backend = backend}, []() -> task<> {
      auto shortest = goro::clock::duration::max();  // Load can only lengthen a sample.
      for (int sample = 0; sample < 2'000 && shortest >= 500us; ++sample) {
        const auto start = now();
        co_await goro::sleep(50us);
        shortest = std::min(shortest, now() - start);
      }
      EXPECT(shortest >= 50us && shortest < 500us);
    });
  }
}

// On virtual time. A real P that is late finds several due at once, and may run them in any order.
TEST_CASE("sleepers wake in the order of their deadlines") {
  constexpr int count = 40;
  std::vector<int> order;
  goro::simulate(1, [&]() -> task<> {
    const auto base = goro::clock::now() + 20ms;
    goro::wait_group sleepers;
    for (int i = 0; i < count; ++i) {
      sleepers.go([&order, base, place = i * 17 % count]() -> task<> {
        co_await goro::sleep_until(base + place * 100us);
        order.push_back(place);
      });
    }
    co_await sleepers.wait();
  });
  CHECK(order == test::numbers(count));
}

TEST_CASE("sleepers keep the order of their deadlines on a P that falls behind") {
  test::run({.procs = 1, .time_slice = 1h}, []() -> task<> {
    constexpr int count = 200;
    std::vector<int> order;
    for (auto lead = 10ms; order.empty(); lead *= 2) {
      const auto base = now() + lead;
      goro::wait_group sleepers;
      for (int place = 0; place < count; ++place) {
        sleepers.go([&order, base, place]() -> task<> {
          co_await goro::sleep_until(base + place * 50us);
          order.push_back(place);
          for (const auto end = now() + 100us; now() < end;) {}
        });
      }
      co_await goro::yield();
      const bool all_asleep_in_time = now() < base;
      co_await sleepers.wait();
      if (!all_asleep_in_time) order.clear();
    }
    EXPECT(order == test::numbers(count));
  });
}

TEST_CASE("zero and negative durations are due at once") {
  test::run_on_1([]() -> task<> {
    co_await expect_due_at_once(0s);
    co_await expect_due_at_once(-1ns);
    co_await expect_due_at_once(std::chrono::nanoseconds::min());
    co_await expect_due_at_once(std::chrono::hours::min());
    co_await expect_due_at_once(std::chrono::duration<double>(-1e300));
    co_await goro::sleep_until(goro::clock::time_point::min());
  });
}

TEST_CASE("huge durations saturate instead of wrapping round") {
  test::run_on_1([]() -> task<> {
    co_await expect_never_due(std::chrono::nanoseconds::max());
    co_await expect_never_due(std::chrono::nanoseconds::max() - 1s);
    co_await expect_never_due(std::chrono::hours::max());
    co_await expect_never_due(std::chrono::duration<std::uint64_t>::max());
    co_await expect_never_due(
        std::chrono::duration<double>(std::numeric_limits<double>::infinity()));
    EXPECT(!co_await goro::timeout(1ms, goro::sleep_until(goro::clock::time_point::max())));
  });
}

TEST_CASE("a timer fires once, and not early") {
  test::run_on_1_2_16([]() -> task<> {
    const auto start = now();
    const goro::timer t(2ms);
    const goro::clock::time_point at = co_await t.wait();
    EXPECT(at >= start + 2ms && at <= now());
    EXPECT(!co_await goro::timeout(2ms, t.wait()));
  });
}

TEST_CASE("stop and reset say whether the timer's value was still to be received") {
  test::run_on_1([]() -> task<> {
    const goro::timer t(1h);
    EXPECT(t.reset(1h));
    EXPECT(t.stop());
    EXPECT(!t.stop());
    EXPECT(!t.reset(0s));
    EXPECT(t.reset(0s));  // It had expired, but unread.
    co_await t.wait();
    EXPECT(!t.stop());
  });
}

TEST_CASE("a timer that expired unread shows no stale value after stop or reset") {
  test::run_on_1([]() -> task<> {
    const goro::timer stopped(100us), postponed(100us);
    const goro::ticker stopped_ticker(100us), slowed(100us);
    co_await goro::sleep(1ms);
    stopped.stop();
    postponed.reset(1h);
    stopped_ticker.stop();
    slowed.reset(1h);
    EXPECT(!co_await fired(stopped));
    EXPECT(!co_await fired(postponed));
    EXPECT(!co_await ticked(stopped_ticker));
    EXPECT(!co_await ticked(slowed));
  });
}

TEST_CASE("a goroutine that waits on a timer follows its resets") {
  test::run_in_order([]() -> task<> {
    const goro::timer t(1h);
    auto waiter =
        goro::spawn([&]() -> task<goro::clock::time_point> { co_return co_await t.wait(); });
    co_await test::settle();
    EXPECT(t.stop());
    co_await test::settle();
    EXPECT(!t.reset(2h));
    co_await test::settle();
    const auto start = now();
    std::jthread([&] { EXPECT(t.reset(2ms)); }).join();
    EXPECT(co_await waiter >= start + 2ms);
  });
}

TEST_CASE("each firing of a timer goes to one of its waiters") {
  test::run_in_order([]() -> task<> {
    const goro::timer t(1h);
    goro::wait_group all;
    int woken = 0;
    co_await test::line_up(all, 3, [&](int) -> task<> {
      co_await t.wait();
      ++woken;
    });
    for (int firing = 1; firing <= 3; ++firing) {
      t.reset(100us);
      co_await test::until([&] { return woken >= firing; });
      co_await test::settle();
      EXPECT_EQ(woken, firing);
    }
    co_await all.wait();
  });
}

TEST_CASE("when stop or reset races expiry, each arming is either received or called off") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int rounds = test::scaled(1'000);
    const goro::timer t(1h);
    t.stop();
    const goro::chan<> over;
    auto receiver = goro::spawn([&]() -> task<int> {
      int received = 0;
      while ((co_await goro::select(t.wait(), over.recv())).index() == 0) ++received;
      co_return received;
    });
    int called_off = 0;
    for (int round = 0; round < rounds; ++round) {
      t.reset(round % 30 * 1us);
      co_await goro::sleep(round % 23 * 1us);
      called_off += round % 2 == 0 ? t.stop() : t.reset(1h);
      EXPECT(!co_await fired(t));
    }
    over.close();
    EXPECT_EQ(co_await receiver + called_off, rounds);
  });
}

TEST_CASE("a ticker's ticks are never early, and those missed are dropped") {
  test::run_on_1_2_16([]() -> task<> {
    const auto start = now();
    const goro::ticker k(1ms);
    for (int tick = 1; tick <= 5; ++tick) {
      EXPECT(co_await k.tick() >= start + tick * 1ms);
      EXPECT(now() >= start + tick * 1ms);
    }
    co_await goro::sleep(10ms);
    const auto resumed = now();
    for (int tick = 0; tick < 4; ++tick) co_await k.tick();
    EXPECT(now() - resumed >= 2ms);  // One was kept, and the other three span two periods.
  });
}

TEST_CASE("a stopped ticker is silent until it is reset") {
  test::run_on_1([]() -> task<> {
    const goro::ticker k(100us);
    k.stop();
    EXPECT(!co_await goro::timeout(2ms, k.tick()));
    const auto start = now();
    k.reset(1ms);
    co_await k.tick();
    co_await k.tick();
    EXPECT(now() - start >= 2ms);
  });
}

TEST_CASE("a ticker's period must be positive") {
  test::run_on_1([] {
    EXPECT_THROWS(goro::panic, "period", goro::ticker(0s));
    EXPECT_THROWS(goro::panic, "period", goro::ticker(-1ms));
    EXPECT_THROWS(goro::panic, "period", goro::ticker(1s).reset(0s));
  });
}

TEST_CASE("a timer or ticker that was moved from still refers to the same one") {
  goro::timer t(1h);
  goro::ticker k(1h);
  // NOLINTBEGIN(bugprone-use-after-move, performance-move-const-arg)
  const goro::timer heir = std::move(t);
  const goro::ticker other = std::move(k);
  k.stop();
  CHECK(t.stop());
  // NOLINTEND(bugprone-use-after-move, performance-move-const-arg)
  CHECK(!heir.stop());
}

TEST_CASE("after_func runs as a goroutine, not early, though its handle is dropped") {
  test::run_on_1_2_16([]() -> task<> {
    const goro::chan<goro::clock::time_point> ran;
    const auto start = now();
    goro::after_func(2ms, [ran]() -> task<> { co_await ran.send(now()); });
    EXPECT((co_await ran.recv()).value() >= start + 2ms);
  });
}

TEST_CASE("after_func can be stopped, brought forward and run again") {
  test::run_on_1([]() -> task<> {
    const goro::chan<int> ran(8);
    const auto call = goro::after_func(1h, [ran] { ran.try_send(1).value(); });
    EXPECT(call.stop());
    EXPECT(!call.stop());
    EXPECT(!call.reset(1h));
    EXPECT(call.reset(100us));
    EXPECT_EQ(co_await ran.recv(), 1);
    EXPECT(!call.stop());
    EXPECT(!call.reset(0s));
    EXPECT_EQ(co_await ran.recv(), 1);
    EXPECT(!co_await goro::timeout(1ms, ran.recv()));
  });
}

TEST_CASE("after_func copies its arguments at once, and gives each call its own") {
  test::run_on_1([]() -> task<> {
    const goro::chan<std::string> said(2);
    std::string word = "first";
    const auto say = [said](std::string&& text, const std::unique_ptr<int>& number, int& calls) {
      ++calls;
      said.try_send(std::move(text) + std::to_string(*number)).value();
    };
    int calls = 0;
    const auto call = goro::after_func(0s, say, word, std::make_unique<int>(7), std::ref(calls));
    word = "second";
    EXPECT_EQ(co_await said.recv(), "first7");
    call.reset(0s);
    EXPECT_EQ(co_await said.recv(), "first7");
    EXPECT_EQ(calls, 2);
  });
}

TEST_CASE("when stop races after_func, the function runs exactly if stop says false") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int workers = 8, each = test::scaled(300);
    test::ledger settled(workers * each);
    std::atomic<int> live = 0;
    co_await test::in_parallel(workers, [&](int self) -> task<> {
      for (int i = 0; i < each; ++i) {
        const int id = self * each + i;
        const auto call = goro::after_func(
            i % 40 * 1us, [&settled, id, owned = test::tracked(live)] { settled.mark(id); });
        co_await goro::sleep(i % 31 * 1us);
        if (call.stop()) settled.mark(id);
      }
    });
    co_await test::until([&] { return live == 0; });
    EXPECT_EQ(settled.lost_or_doubled(), 0);
  });
}

TEST_CASE("the handle of an after_func may outlive its runtime") {
  std::atomic<int> runs = 0;
  const auto call = test::run_on_1([&] { return goro::after_func(1h, [&] { ++runs; }); });
  call.reset(0s);
  call.stop();
  CHECK(runs == 0);
}

TEST_CASE("after_func outside a runtime throws") {
  CHECK_THROWS_AS(goro::after_func(1ms, [] {}), goro::panic);
}

TEST_CASE("the handle of an after_func still works after it is moved from") {
  test::run_on_1([] {
    std::pair first(goro::after_func(1h, [] {}), goro::context().after_func([] {}));
    const auto moved = std::move(first);
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT(first.first.stop() && first.second.stop());
    EXPECT(!moved.first.stop() && !moved.second.stop());
  });
}

TEST_CASE("a time on another clock is reached, and its furthest is never") {
  test::run_on_1([]() -> goro::task<> {
    using wall = std::chrono::system_clock;
    const auto start = goro::clock::now();
    co_await goro::sleep_until(wall::now() + 20ms);
    EXPECT(goro::clock::now() - start >= 10ms);
    const auto far = co_await goro::timeout(1ms, goro::sleep_until(wall::time_point::max()));
    EXPECT(far.error() == std::errc::timed_out);
  });
}
