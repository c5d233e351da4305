// How a goro::runtime ends: what it cancels, what it abandons and what it frees.
#include "sched/process.hpp"
#include "support.hpp"

#include <latch>

using namespace std::chrono_literals;

namespace {

/// Waits where no cancellation reaches, and says when it is about to.
goro::task<int> join_for_ever(goro::wait_group* never, std::latch* started) {
  started->count_down();
  co_await never->wait();
  co_return 1;
}

/// The group outlives the goroutines that are abandoned in it.
goro::wait_group* endless_group() {
  static auto* const group = new goro::wait_group;
  group->add();
  return group;
}

}  // namespace

TEST_CASE("shutdown cancels every goroutine and lets it unwind") {
  const test::watchdog guard;
  goro::mutex busy;
  const auto held = busy.try_lock();
  const auto wait = [&](int kind, std::atomic<int>* unwound) -> goro::task<> {
    const goro::defer count{[&] { ++*unwound; }};
    const goro::chan<int> own(1);
    if (kind == 0) co_await own.recv();
    if (kind == 1) (void)co_await goro::timeout(1h, test::forever());
    if (kind == 2) co_await goro::all(goro::sleep(1h), test::forever());
    if (kind == 3) (void)co_await goro::scope([](goro::group& all) { all.go(test::forever); });
    if (kind == 4) (void)co_await busy.lock();
    if (kind == 5) co_await goro::select(own.recv(), goro::sleep(1h));
    // NOLINTBEGIN(bugprone-infinite-loop): cancellation ends them
    while (kind == 6) co_await goro::yield();
    while (kind == 7) co_await own.send(1), co_await own.recv();
    // NOLINTEND(bugprone-infinite-loop)
    co_await goro::sleep(1h);
  };
  for (int round = 0; round < 30; ++round) {
    std::atomic<int> unwound{0};
    goro::runtime rt({.procs = 1 + round % 3 * 3});
    for (int started = 0; started < 45; ++started) rt.go(wait, started % 9, &unwound);
    const auto joined = rt.spawn(test::forever);
    (void)rt.spawn(test::forever);
    rt.spawn(test::forever).on_done([](const auto& ended) { ended.get(); });
    std::this_thread::sleep_for(round * 100us);
    CHECK(rt.shutdown(30s) == 0);
    CHECK(unwound == 45);
    CHECK_THROWS_AS(joined.get(), goro::cancelled);
  }
}

TEST_CASE("shutdown abandons what outlasts its grace, and tells those who wait for it") {
  const test::watchdog guard;
  goro::runtime rt({.procs = 2});
  std::latch started(2);
  bool told = false;
  rt.spawn(join_for_ever, endless_group(), &started).on_done([&](const auto& ended) {
    EXPECT_THROWS(goro::cancelled, "", ended.get());
    told = true;
  });
  const std::jthread caller([&] {
    EXPECT_THROWS(goro::cancelled, "", rt.block_on(join_for_ever, endless_group(), &started));
  });
  started.wait();
  CHECK(rt.shutdown(20ms) == 2);
  CHECK(told);
  CHECK(rt.shutdown() == 0);
}

TEST_CASE("a runtime's destructor reports what it abandons, and is otherwise silent") {
  const auto child = test::run_in_child([] {
    goro::runtime().go(test::forever);
    std::latch started(1);
    goro::runtime().go(join_for_ever, endless_group(), &started);
  });
  CHECK(child.succeeded());
  CHECK(child.printed("goro: a runtime was destroyed, and abandoned 1 goroutine\n"));
  CHECK(child.output.find("goro:") == child.output.rfind("goro:"));
}

TEST_CASE("a goroutine that races shutdown is either refused or run") {
  const test::watchdog guard;
  for (int round = 0; round < test::scaled(100); ++round) {
    std::atomic<int> accepted{0}, ran{0};
    goro::runtime rt({.procs = 1});
    std::thread starter([&] {
      try {
        for (;; ++accepted) rt.go([&] { ++ran; });
      } catch (const goro::panic& refusal) {
        EXPECT(test::contains(refusal.what(), "after shutdown"));
      }
    });
    while (accepted == 0) std::this_thread::yield();
    EXPECT_EQ(rt.shutdown(30s), 0);
    starter.join();
    EXPECT_EQ(ran, accepted);
  }
}

TEST_CASE("an after_func that outlives its runtime frees its function, and is not counted") {
  const auto held = std::make_shared<int>();
  const auto ctx = goro::context().with_cancel();
  goro::runtime rt({.procs = 1});
  rt.block_on([&] { ctx.after_func([held] {}); });
  std::optional timer = rt.block_on([&] { return goro::after_func(1h, [held] {}); });
  CHECK(rt.shutdown() == 0);
  ctx.cancel();
  CHECK(!timer->reset(1ms));
  timer.reset();
  CHECK(held.use_count() == 1);
  CHECK(rt.stats().goroutines == 0);
}

TEST_CASE("an after_func that is reset just as its runtime stops frees its function") {
  const auto held = std::make_shared<int>();
  for (int round = 0; round < 20; ++round) {
    goro::runtime rt({.procs = 1});
    std::vector<goro::func_timer> timers;
    rt.block_on([&] {
      while (timers.size() < 4000) timers.push_back(goro::after_func(1h, [held] {}));
    });
    std::latch resetting(1);
    const std::jthread resetter([&] {
      resetting.count_down();
      for (const auto& timer : timers) timer.reset(1h);
    });
    resetting.wait();
    rt.shutdown();
  }
  CHECK(held.use_count() == 1);
}

TEST_CASE("a shutdown abandons a goroutine whose channel or mutex has been destroyed") {
  auto c = std::make_unique<goro::chan<int>>();
  auto m = std::make_unique<goro::mutex>();
  goro::runtime rt({.procs = 1});
  rt.go([&]() -> goro::task<> { co_await c->recv(); });
  rt.go([&]() -> goro::task<> { co_await goro::select(c->recv(), goro::sleep(1h)); });
  rt.go([&]() -> goro::task<> {
    const auto first = co_await m->lock();
    const auto second = co_await m->lock();
  });
  while (rt.stats().waiting < 3) std::this_thread::yield();
  c.reset();
  m.reset();
  CHECK(rt.shutdown(20ms) == 3);
}

TEST_CASE("a shutdown abandons such a goroutine in a timeout or a group too, but not its sibling") {
  auto c = std::make_unique<goro::chan<int>>();
  std::atomic<bool> sibling_unwound{false};
  const auto stranded = [&]() -> goro::task<> { co_await c->recv(); };
  const auto sibling = [&]() -> goro::task<> {
    const goro::defer note{[&] { sibling_unwound = true; }};
    co_await goro::sleep(1h);
  };
  goro::runtime rt({.procs = 2});
  rt.go([&]() -> goro::task<> { (void)co_await goro::timeout(1h, stranded()); });
  rt.go([&]() -> goro::task<> {
    (void)co_await goro::scope([&](goro::group& children) {
      children.go(sibling);
      children.go(stranded);
    });
  });
  while (rt.stats().waiting < 4) std::this_thread::yield();
  c.reset();
  CHECK(rt.shutdown(500ms) == 3);
  CHECK(sibling_unwound);
}

TEST_CASE("a blocking call may end after its runtime has, and after that one's idle threads") {
  const test::watchdog guard;
  const auto inside = std::make_shared<std::latch>(1),
             runtime_over = std::make_shared<std::latch>(1);
  const auto caller = std::make_shared<std::atomic<pid_t>>(0);
  const auto outlast = [=] {
    *caller = gettid();
    inside->count_down();
    runtime_over->wait();
  };
  goro::runtime rt({.procs = 1});
  rt.go([&]() -> goro::task<> { co_await goro::blocking(outlast); });
  inside->wait();
  rt.block_on([]() -> goro::task<> { co_await goro::blocking([] {}); });
  CHECK(rt.stats().blocking_threads == 2);
  CHECK(rt.shutdown(0ms) == 1);
  runtime_over->count_down();
  while (test::process::has_thread(*caller)) std::this_thread::sleep_for(1ms);
}
