#include "fixtures.hpp"

using namespace std::chrono_literals;
using goro::task;

namespace {

const std::error_code disk_full = std::make_error_code(std::errc::no_space_on_device);

template <class T>
task<T> give(T value, goro::clock::duration delay = 0s) {
  co_await goro::sleep(delay);
  co_return std::move(value);
}

task<int> fail_after(goro::clock::duration delay) {
  co_await goro::sleep(delay);
  throw std::range_error("child failed");
}

/// Waits to be cancelled, and then takes a while to finish, so a missing join shows.
task<> stay(std::atomic<int>& running) {
  const test::tracked present(running);
  EXPECT_THROWS(goro::cancelled, "", co_await test::forever());
  co_await goro::shield(goro::sleep(500us));
}

task<> exit_after(goro::clock::duration delay) {
  co_await goro::shield(goro::sleep(delay));
  co_await goro::goexit();
  EXPECT(false);
}

/// A binary tree of forks that stops growing at `until`. Gives the most goroutines that it saw.
task<std::size_t> fork_until(goro::clock::time_point until, int depth) {
  if (depth == 0 || (depth > 5 && goro::clock::now() > until)) co_return 0;
  const auto both = co_await goro::all(fork_until(until, depth - 1), fork_until(until, depth - 1));
  co_return std::max({std::get<0>(both), std::get<1>(both), goro::num_goroutines()});
}

task<long> fibonacci(int n, int parks_at) {
  if (n == parks_at) co_await goro::yield();
  if (n < 2) co_return n;
  const auto both = co_await goro::all(fibonacci(n - 1, parks_at), fibonacci(n - 2, parks_at));
  co_return std::get<0>(both) + std::get<1>(both);
}

void branch(goro::group& g, std::atomic<int>& leaves, int depth) {
  if (depth == 0) ++leaves;
  for (int i = 0; depth > 0 && i < 2; ++i) g.go(branch, std::ref(g), std::ref(leaves), depth - 1);
}

}  // namespace

TEST_CASE("a join handle gives the value or rethrows, early or late") {
  test::run_on_1_2_16([]() -> task<> {
    for (int round = 0; round < test::scaled(1'000); ++round) {
      auto value = goro::spawn([](int n) { return std::make_unique<int>(n); }, round);
      auto failure = goro::spawn(fail_after, 0s);
      if (round % 2 == 0) co_await value.done();
      EXPECT_EQ(*co_await value, round);
      EXPECT_THROWS(std::range_error, "child failed", co_await failure);
    }
  });
}

TEST_CASE("a goroutine whose handle is dropped runs on, and its value is freed") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> live = 0, finished = 0;
    for (int i = 0; i < 1'000; ++i) {
      const auto dropped = goro::spawn([&, owned = test::tracked(live)] {
        ++finished;
        return owned;
      });
      if (i % 2 == 0) co_await goro::yield();
    }
    co_await test::until([&] { return live == 0; });
    EXPECT_EQ(finished, 1'000);
  });
}

TEST_CASE("an exception that no handle will collect goes to on_panic") {
  const goro::chan<int> panics(2);
  test::run({.procs = 1, .on_panic = [&](auto) { panics.try_send(1).value(); }}, [&]() -> task<> {
    (void)goro::spawn(fail_after, 100us);
    EXPECT_EQ(co_await panics.recv(), 1);
    {
      const auto finished = goro::spawn(fail_after, 0s);
      co_await finished.done();
    }
    EXPECT_EQ(co_await panics.recv(), 1);
  });
}

TEST_CASE("a join that timed out can be tried again") {
  test::run_on_1([]() -> task<> {
    const goro::chan<int> c;
    auto handle = goro::spawn([c]() -> task<int> { co_return (co_await c.recv()).value(); });
    EXPECT_EQ((co_await goro::timeout(1ms, handle)).error(), std::errc::timed_out);
    co_await c.send(8);
    EXPECT_EQ(co_await goro::shield(handle), 8);
  });
}

TEST_CASE("awaiting a task or a handle twice throws") {
  test::run_on_1([]() -> task<> {
    task<int> once = give(1);
    EXPECT_EQ(co_await std::move(once), 1);
    // NOLINTBEGIN(bugprone-use-after-move)
    EXPECT_THROWS(goro::panic, "twice", co_await std::move(once));
    EXPECT_THROWS(goro::panic, "twice", co_await goro::timeout(1h, std::move(once)));
    EXPECT_THROWS(goro::panic, "twice", co_await goro::all(give(1), std::move(once)));
    EXPECT_THROWS(goro::panic, "twice", co_await goro::race(give(1), std::move(once)));
    // NOLINTEND(bugprone-use-after-move)
    auto handle = goro::spawn([] { return 2; });
    EXPECT_EQ(co_await handle, 2);
    EXPECT_THROWS(goro::panic, "twice", co_await handle);
    const auto heir = std::move(handle);
    EXPECT_THROWS(goro::panic, "moved from", co_await handle);  // NOLINT(bugprone-use-after-move)
  });
}

TEST_CASE("a scope joins its children and theirs") {
  test::run_on_1_2_16([]() -> task<> {
    EXPECT(co_await goro::scope([](goro::group&) {}));
    std::atomic<int> leaves = 0;
    EXPECT(co_await goro::scope([&](goro::group& g) { branch(g, leaves, 10); }));
    EXPECT_EQ(leaves, 1'024);
  });
}

TEST_CASE("a scope's first failure cancels the rest, and is passed on after the join") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> running = 0;
    auto with_bystanders = [&](auto trouble) -> task<goro::result<>> {
      co_return co_await goro::scope([&](goro::group& g) {
        for (int i = 0; i < 4; ++i) g.go(stay, std::ref(running));
        g.go(test::forever);
        g.go([]() -> task<goro::result<>> {
          (void)co_await goro::timeout(1h, test::forever());
          co_return std::errc::io_error;
        });
        trouble(g);
      });
    };
    const auto failed = co_await with_bystanders(
        [](goro::group& g) { g.go([] { return goro::result<int>(disk_full); }); });
    EXPECT_EQ(failed.error(), disk_full);
    EXPECT_EQ(running, 0);
    EXPECT_THROWS(std::range_error, "child failed",
                  co_await with_bystanders([](goro::group& g) { g.go(fail_after, 1ms); }));
    EXPECT_EQ(running, 0);
    EXPECT_THROWS(std::range_error, "body failed", co_await with_bystanders([](goro::group&) {
                    throw std::range_error("body failed");
                  }));
    EXPECT_EQ(running, 0);
  });
}

TEST_CASE("a timeout around a group cancels its children at any depth, and waits for them") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> running = 0;
    auto child = [&](int) -> task<> {
      co_await goro::all(stay(running), goro::race(test::forever(), test::forever()));
    };
    const std::vector<int> items = test::numbers(4);
    auto body = [&](goro::group& g) { g.go([&] { return goro::for_each(items, 2, child); }); };
    EXPECT_EQ((co_await goro::timeout(1ms, goro::scope(body))).error(), std::errc::timed_out);
    EXPECT_EQ(running, 0);
  });
}

TEST_CASE("a group's children see the context around it") {
  test::run_on_1_2_16([]() -> task<> {
    const auto ctx = goro::context().with_value(7);
    auto look = []() -> task<> {
      co_await goro::yield();
      EXPECT_EQ(*goro::current_context().value<int>(), 7);
    };
    auto body = [&](goro::group& g) {
      for (int i = 0; i < 8; ++i) g.go(look);
      g.go([&]() -> task<> { co_await goro::all(look(), look(), look()); });
    };
    EXPECT(co_await goro::with(ctx, goro::scope(body)));
  });
}

TEST_CASE("all gives every value in the order of its arguments") {
  test::run_on_1_2_16([]() -> task<> {
    auto nothing = []() -> task<> { co_return; };
    const auto values =
        co_await goro::all(give(1, 1ms), nothing(), give(std::make_unique<int>(3)), give('x'));
    EXPECT(std::get<0>(values) == 1 && *std::get<2>(values) == 3 && std::get<3>(values) == 'x');

    for (const int count : {0, 1, 600}) {
      std::vector<task<int>> tasks;
      for (int i = 0; i < count; ++i) tasks.push_back(give(i, i % 3 * 100us));
      const std::vector<int> got = co_await goro::all(std::move(tasks));
      EXPECT(got == test::numbers(count));
    }
  });
}

TEST_CASE("the children of all can wait for each other") {
  test::run_on_1_2_16([]() -> task<> {
    const goro::chan<int> c;
    auto sender = [&]() -> task<> { co_await c.send(4); };
    auto receiver = [&]() -> task<> { EXPECT_EQ(co_await c.recv(), 4); };
    auto thread_blocker = [&]() -> task<> {
      while (!c.try_recv()) std::this_thread::sleep_for(100us);
      co_return;
    };
    co_await goro::all(sender(), receiver());
    co_await goro::all(receiver(), sender());
    co_await goro::all(thread_blocker(), sender());
    co_await goro::all(sender(), thread_blocker());
  });
}

TEST_CASE("a long fork-join does not unfold into a crowd of goroutines") {
  test::run_on_1([]() -> task<> {
    const std::size_t most = co_await fork_until(goro::clock::now() + 500ms, 22);
    EXPECT(most < 300);
  });
}

TEST_CASE("a recursive fork-join adds up, whether or not its children park") {
  test::run_on_1_2_16([]() -> task<> {
    EXPECT_EQ(co_await fibonacci(20, -1), 6'765);
    EXPECT_EQ(co_await fibonacci(18, 4), 2'584);
  });
}

TEST_CASE("a child of all that throws cancels its siblings, and their values are freed") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> live = 0;
    EXPECT_THROWS(std::range_error, "child failed",
                  co_await goro::all(fail_after(0s), stay(live), give(test::tracked(live))));
    EXPECT_THROWS(std::range_error, "child failed",
                  co_await goro::all(give(test::tracked(live)), stay(live), fail_after(1ms)));
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("a child of all that gives a failed result cancels its siblings") {
  test::run_on_1_2_16([]() -> task<> {
    const auto results = co_await goro::all(goro::timeout(1h, test::forever()),
                                            give(goro::result<int>(disk_full), 1ms));
    EXPECT_EQ(std::get<0>(results).error(), std::errc::operation_canceled);
    EXPECT_EQ(std::get<1>(results).error(), disk_full);
  });
}

TEST_CASE("race gives the first to finish, once the losers have been cancelled and joined") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> live = 0;
    const auto first = co_await goro::race(stay(live), give(5, 1ms), give(6, 1h));
    EXPECT_EQ(std::get<1>(first), 5);
    EXPECT_EQ(live, 0);
    EXPECT_THROWS(std::range_error, "child failed",
                  co_await goro::race(stay(live), fail_after(1ms)));
    for (int round = 0; round < test::scaled(1'000); ++round) {
      const auto tie = co_await goro::race(give(test::tracked(live)), give(test::tracked(live)));
      EXPECT_EQ(live, 1);
    }
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("for_each visits each item once, with exactly its limit running") {
  test::run_on_1_2_16([]() -> task<> {
    const std::vector<int> items = test::numbers(500);
    test::ledger visited(500);
    std::atomic<int> running = 0, started = 0;
    EXPECT(co_await goro::for_each(items, 4, [&](int item) -> task<> {
      const test::tracked present(running);
      ++started;
      co_await test::until([&] { return started >= 4; });
      EXPECT(running <= 4);
      visited.mark(item);
    }));
    EXPECT_EQ(visited.lost_or_doubled(), 0);
  });
}

TEST_CASE("for_each starts nothing after a failure or a cancellation") {
  test::run_on_1([]() -> task<> {
    const std::vector<int> items = test::numbers(100);
    int visited = 0;
    const auto failed = co_await goro::for_each(items, 1, [&](int item) -> goro::result<> {
      ++visited;
      return item == 9 ? disk_full : std::error_code();
    });
    EXPECT_EQ(failed.error(), disk_full);
    EXPECT_EQ(visited, 10);

    const auto ctx = goro::context().with_cancel();
    const auto cancelled = co_await goro::with(ctx, goro::for_each(items, 1, [&](int) {
                                                 if (++visited == 15) ctx.cancel();
                                               }));
    EXPECT_EQ(cancelled.error(), std::errc::operation_canceled);
    EXPECT_EQ(visited, 15);
    EXPECT_THROWS(goro::panic, "limit", co_await goro::for_each(items, 0, [](int) {}));
  });
}

TEST_CASE("a for_each that is cancelled during its last item has still succeeded") {
  test::run_on_1([]() -> task<> {
    const auto ctx = goro::context().with_cancel();
    EXPECT(
        co_await goro::with(ctx, goro::for_each(test::numbers(1), 1, [&](int) { ctx.cancel(); })));
  });
}

TEST_CASE("goexit in a spawned goroutine makes its handle throw cancelled") {
  test::run_on_1_2_16([]() -> task<> {
    const auto ctx = goro::context().with_cancel();
    std::atomic<int> live = 0;
    auto handle = goro::spawn([&]() -> task<> {
      const test::tracked local(live);
      try {
        (void)co_await goro::with(ctx, goro::timeout(1h, exit_after(100us)));
      } catch (...) {
        EXPECT(false);
      }
      EXPECT(false);
    });
    EXPECT_THROWS(goro::cancelled, "", co_await handle);
    EXPECT_EQ(live, 0);
    ctx.cancel();  // Finds no trace of the frames that were unwound.
  });
}

TEST_CASE("goexit in a scope's child ends that child alone") {
  test::run_on_1_2_16([]() -> task<> {
    int sibling = 0;
    EXPECT(co_await goro::scope([&](goro::group& g) {
      g.go(exit_after, 0s);
      g.go([&]() -> task<> { sibling = co_await give(1, 1ms); });
    }));
    EXPECT_EQ(sibling, 1);
  });
}

TEST_CASE("goexit in a task of all or race ends the caller too, once the rest are joined") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> live = 0;
    for (int round = 0; round < 6; ++round) {
      auto caller = goro::spawn([&]() -> task<> {
        const goro::defer check([&] { EXPECT_EQ(live, 0); });
        const auto delay = round % 2 * 200us;
        if (round % 3 == 0) co_await goro::all(exit_after(delay), stay(live));
        if (round % 3 == 1) co_await goro::all(stay(live), exit_after(delay));
        if (round % 3 == 2) co_await goro::race(stay(live), exit_after(delay));
        EXPECT(false);
      });
      EXPECT_THROWS(goro::cancelled, "", co_await caller);
    }
  });
}

TEST_CASE("a goexit in a task of all does not hide a sibling's earlier exception") {
  test::run_on_1_2_16([]() -> task<> {
    auto exit_when_cancelled = []() -> task<> {
      (void)co_await goro::timeout(1h, test::forever());
      co_await goro::goexit();
    };
    auto caller = goro::spawn(
        [&]() -> task<> { co_await goro::all(exit_when_cancelled(), fail_after(100us)); });
    EXPECT_THROWS(std::range_error, "child failed", co_await caller);
  });
}

TEST_CASE("owning lambdas given to awaited calls are destroyed once") {
  test::run_on_1([]() -> task<> {
    std::atomic<int> live = 0, calls = 0;
    {
      const test::tracked original(live);
      const std::vector<int> items = test::numbers(1);
      goro::mutex m;
      goro::once once;
      auto named = [original, &calls](auto&&...) { ++calls; };
      co_await goro::blocking(named);
      co_await m.with_lock(named);
      co_await once.call(named);
      EXPECT(co_await goro::scope(named));
      EXPECT(co_await goro::for_each(items, 1, named));
      EXPECT(co_await goro::scope(goro::moved(named)));
      EXPECT_EQ(calls, 6);
#if !GORO_GCC_12  // Which refuses these forms.
      co_await goro::blocking([original] {});
      co_await m.with_lock([original] {});
      EXPECT(co_await goro::scope([original](goro::group&) {}));
      EXPECT(co_await goro::for_each(items, 1, [original](int) {}));
#endif
      EXPECT_EQ(live, 2);
    }
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("goexit in a call of for_each ends that call, and the other items have theirs") {
  test::run_on_1_2_16([]() -> goro::task<> {
    for (const int limit : {1, 3}) {
      std::atomic<int> sum = 0;
      const auto add = [&](int item) -> goro::task<> {
        sum += item;
        if (item % 2 == 0) co_await goro::goexit();
      };
      EXPECT(co_await goro::for_each(std::views::iota(0, 20), limit, add));
      EXPECT_EQ(sum, 190);
    }
  });
}

TEST_CASE("what is destroyed with a child that has ended is under no context") {
  test::run_on_1([]() -> goro::task<> {
    std::optional<goro::context> seen;
    std::shared_ptr<void> argument(nullptr, [&](void*) { seen = goro::current_context(); });
    const auto start = [&](goro::group& g) { g.go([](const auto&) {}, std::move(argument)); };
    EXPECT(co_await goro::timeout(1h, goro::scope(start)));
    EXPECT(seen && !seen->deadline() && !seen->err());
  });
}

TEST_CASE("a group that is cancelled joins its children, and says so") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> running = 0;
    const goro::result<> ended = co_await goro::scope([&](goro::group& children) {
      for (int child = 0; child < 3; ++child) children.go(stay, std::ref(running));
      children.cancel();
    });
    EXPECT(ended.error() == std::errc::operation_canceled);
    EXPECT_EQ(running, 0);
  });
}

TEST_CASE("race over a range gives the winner's place and value") {
  test::run_on_1_2_16([]() -> task<> {
    std::vector<task<int>> runners;
    for (int place = 0; place < 3; ++place)
      runners.push_back(give(10 * place, place == 1 ? 0h : 1h));
    const auto first = co_await goro::race(runners);
    EXPECT_EQ(first.index, 1);
    EXPECT_EQ(first.value, 10);
  });
}
