#include "fixtures.hpp"
#include "sched/process.hpp"

#include <stop_token>

using namespace std::chrono_literals;
using goro::context;
using goro::task;

namespace {

constexpr auto canceled = std::errc::operation_canceled;
constexpr auto timed_out = std::errc::timed_out;
const std::error_code disk_full = std::make_error_code(std::errc::no_space_on_device);

struct user {
  std::string name;
};
struct request_id {
  int number;
};

task<int> answer_after(goro::clock::duration delay) {
  co_await goro::sleep(delay);
  co_return 42;
}

goro::cancel_context ended_context() {
  auto ctx = context().with_cancel();
  ctx.cancel();
  return ctx;
}

}  // namespace

TEST_CASE("the background context never ends, and holds nothing") {
  test::run_on_1([]() -> task<> {
    const context background;
    EXPECT(!background.err() && !background.cause() && !background.deadline());
    EXPECT(!background.value<user>());
    EXPECT(!background.stop_token().stop_requested());
    EXPECT_EQ((co_await goro::select(background.done(), goro::sleep(1ms))).index(), 1);
    EXPECT_EQ((co_await goro::with(background, answer_after(1ms))).value(), 42);
    EXPECT(background.after_func([] { EXPECT(false); }).stop());
    std::atomic<int> live = 0;
    background.after_func([owned = test::tracked(live)] { EXPECT(false); });
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("cancel reaches descendants before it returns, and no other relative") {
  const auto root = context().with_cancel();
  const auto parent = root.with_cancel();
  const auto sibling = root.with_cancel();
  const context grandchild = parent.with_cancel().with_value(request_id{1}).with_timeout(1h);
  CHECK(!grandchild.err());
  parent.cancel();
  CHECK(parent.err() == canceled);
  CHECK(grandchild.err() == canceled);
  CHECK(parent.with_timeout(1h).err() == canceled);
  CHECK(!root.err());
  CHECK(!sibling.err());
}

TEST_CASE("the first cancellation fixes the cause, and children inherit it") {
  const auto parent = context().with_cancel();
  const auto first = parent.with_cancel();
  const auto second = parent.with_cancel();
  first.cancel();
  parent.cancel(disk_full);
  parent.cancel(std::make_error_code(std::errc::io_error));
  CHECK(parent.err() == canceled);
  CHECK(first.cause() == canceled);
  CHECK(parent.cause() == disk_full);
  CHECK(second.cause() == disk_full);
  CHECK(parent.with_cancel().cause() == disk_full);
}

TEST_CASE("a deadline ends a context and its children, and not early") {
  test::run_on_1_2_16([]() -> task<> {
    const auto deadline = goro::clock::now() + 3ms;
    const auto parent = context().with_deadline(deadline);
    const auto patient = parent.with_timeout(1h);
    EXPECT(patient.deadline() == deadline);
    co_await test::in_parallel(10, [&](int i) -> task<> {
      const context ctx = i % 2 == 0 ? context(patient) : parent.with_value(request_id{i});
      co_await ctx.done();
      EXPECT(goro::clock::now() >= deadline);
      EXPECT_EQ(ctx.err(), timed_out);
    });
    patient.cancel(disk_full);
    EXPECT_EQ(patient.cause(), timed_out);
  });
}

TEST_CASE("a child's deadline leaves its parent alone, and a cancel before it stands") {
  test::run_on_1([]() -> task<> {
    const auto parent = context().with_timeout(1h);
    const auto hasty = parent.with_timeout(1ms);
    const auto cancelled = parent.with_timeout(2ms);
    cancelled.cancel();
    const std::error_code at_first = cancelled.err();
    co_await hasty.done();
    co_await goro::sleep(3ms);
    EXPECT(!parent.err());
    EXPECT_EQ(cancelled.err(), at_first);
    EXPECT_EQ(cancelled.with_cancel().err(), at_first);
    EXPECT_EQ((co_await goro::with(cancelled, test::forever())).error(), at_first);
  });
}

TEST_CASE("a deadline made outside a runtime holds inside one, and after one has ended") {
  const auto early = context().with_timeout(2ms);
  const auto late = test::run_on_1([] { return context().with_timeout(20ms); });
  test::run_on_1([&]() -> task<> {
    co_await early.done();
    EXPECT_EQ((co_await goro::with(late, test::forever())).error(), timed_out);
  });
  const auto unwatched = context().with_timeout(1ms);
  std::this_thread::sleep_for(2ms);
  CHECK(unwatched.err() == timed_out);
}

TEST_CASE("a value is found by its type, in the nearest context that has one") {
  const context outer = context().with_value(user{"ada"}).with_value(request_id{1});
  const context inner = outer.with_timeout(1h).with_value(request_id{2});
  CHECK(inner.value<user>()->name == "ada");
  CHECK(inner.value<request_id>()->number == 2);
  CHECK(outer.value<request_id>()->number == 1);
  CHECK(inner.value<int>() == nullptr);
}

TEST_CASE("without_cancel keeps the values and nothing else") {
  const auto parent = context().with_value(user{"ada"}).with_timeout(1h);
  const context detached = parent.without_cancel();
  const auto child = detached.with_cancel();
  parent.cancel(disk_full);
  CHECK((!detached.err() && !detached.cause() && !detached.deadline() && !child.err()));
  CHECK(child.value<user>()->name == "ada");
}

TEST_CASE("a very long chain of contexts is cancelled and freed without recursion") {
  const auto root = context().with_cancel();
  context leaf = root;
  for (int depth = 0; depth < test::scaled(300'000); ++depth) leaf = leaf.with_cancel();
  root.cancel();
  CHECK(leaf.err() == canceled);
}

TEST_CASE("cancels that race down a tree, while it grows and shrinks, end all of it") {
  test::run_on_1_2_16([]() -> task<> {
    for (int round = 0; round < test::scaled(200); ++round) {
      std::vector<goro::cancel_context> tree{context().with_cancel()};
      for (int i = 1; i < 15; ++i) tree.push_back(tree[(i - 1) / 2].with_timeout(1h));
      co_await test::in_parallel(15, [&](int i) -> task<> {
        const auto leaf = tree[i].with_cancel();
        (void)tree[i].with_timeout(1min);
        if (i % 3 == 0) tree[i].cancel(disk_full);
        co_await leaf.done();
        EXPECT_EQ(leaf.err(), canceled);
        EXPECT_EQ(leaf.cause(), disk_full);
      });
    }
  });
}

TEST_CASE("a select over related contexts does not deadlock with their cancellation") {
  test::run({.procs = 2}, []() -> task<> {
    for (int round = 0; round < 200; ++round) {
      std::vector chain(1, context().with_cancel());
      for (int i = 0; i < 3; ++i) chain.push_back(chain.back().with_cancel());
      std::atomic<bool> polling = false;
      auto poller = goro::spawn([&]() -> task<> {
        for (std::size_t chosen = 3; chosen == 3; polling = true) {
          chosen = (co_await goro::select(chain[0].done(), chain[1].done(), chain[3].done(),
                                          goro::otherwise))
                       .index();
        }
      });
      while (!polling) co_await goro::yield();
      chain[0].cancel();
      co_await poller;
      EXPECT_EQ(chain[3].err(), canceled);
    }
  });
}

TEST_CASE("a million short-lived children leave no memory behind") {
  test::run({.procs = 2}, []() -> task<> {
    const auto parent = context().with_cancel();
    std::atomic<int> live = 0;
    auto use_children = [&](int count) -> task<> {
      for (int i = 0; i < count; ++i) {
        const auto child = i % 2 == 0 ? parent.with_cancel() : parent.with_timeout(1h);
        if (i % 3 == 0) child.cancel();
        if (i % 16 == 1) child.with_value(test::tracked(live)).after_func([] {}).stop();
        if (i % 16 == 5) (void)co_await goro::with(child, goro::sleep(1ns));
      }
    };
    co_await use_children(10'000);
    const long before = test::process::resident_bytes();
    co_await use_children(test::scaled(1'000'000));
    // A sanitizer holds on to freed memory, and finds leaks by itself.
    if (!test::sanitized) EXPECT(test::process::resident_bytes() - before < 4'000'000);
    co_await test::until([&] { return live == 0; });
    EXPECT(!parent.err());
  });
}

TEST_CASE("a context's after_func runs as a goroutine when it ends, or has ended") {
  test::run_on_1_2_16([]() -> task<> {
    const goro::chan<int> ran;
    auto report = [ran]() -> task<> { co_await ran.send(1); };
    const auto ctx = context().with_cancel();
    const auto call = ctx.after_func(report);
    EXPECT(!co_await goro::timeout(1ms, ran.recv()));
    std::jthread([&] { ctx.cancel(); }).join();
    EXPECT_EQ(co_await ran.recv(), 1);
    EXPECT(!call.stop());

    ctx.after_func(report);
    EXPECT_EQ(co_await ran.recv(), 1);
    context().with_timeout(1ms).after_func(report);
    EXPECT_EQ(co_await ran.recv(), 1);
  });
}

TEST_CASE("a context's after_func meets its deadline in a later runtime") {
  const auto ctx = context().with_timeout(30ms);
  test::run_on_1([&] { ctx.after_func([] {}).stop(); });
  test::run_on_1([&]() -> task<> {
    const goro::chan<> ran;
    ctx.after_func([ran] { ran.close(); });
    EXPECT(!co_await ran.recv());
  });
}

TEST_CASE("when stop races cancel, a context's after_func runs exactly if stop says false") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int rounds = test::scaled(2'000);
    test::ledger settled(rounds);
    std::atomic<int> live = 0;
    for (int round = 0; round < rounds; ++round) {
      const auto ctx = context().with_cancel();
      const auto call =
          ctx.after_func([&settled, round, owned = test::tracked(live)] { settled.mark(round); });
      co_await test::in_parallel(3, [&](int i) {
        if (i == round % 3) {
          ctx.cancel();
        } else if (call.stop()) {
          settled.mark(round);
        }
      });
    }
    co_await test::until([&] { return live == 0; });
    EXPECT_EQ(settled.lost_or_doubled(), 0);
  });
}

TEST_CASE("a stop_token ends the context made from it") {
  test::run_on_1_2_16([]() -> task<> {
    std::stop_source source;
    const auto child = context(source.get_token()).with_cancel();
    (void)context(source.get_token());
    EXPECT(!child.err());
    const std::jthread stopper([&] { source.request_stop(); });
    co_await child.done();
    EXPECT_EQ(context(source.get_token()).err(), canceled);
    EXPECT(!context(std::stop_token()).err());
  });
}

TEST_CASE("a context's stop_token is stopped by a cancel above it, or by its deadline") {
  test::run_on_1_2_16([]() -> task<> {
    const auto parent = context().with_cancel();
    const context child = parent.with_cancel();
    const context brief = context().with_timeout(1ms);
    const goro::chan<int> stopped(2);
    // A callback may use the context that stopped it.
    const std::stop_callback on_cancel(child.stop_token(), [&] {
      EXPECT_EQ(parent.with_cancel().err(), canceled);
      stopped.try_send(1).value();
    });
    const std::stop_callback on_deadline(brief.stop_token(), [&] { stopped.try_send(2).value(); });
    EXPECT_EQ(co_await stopped.recv(), 2);
    parent.cancel();
    EXPECT_EQ(co_await stopped.recv(), 1);
    EXPECT(child.stop_token().stop_requested());
    EXPECT(ended_context().stop_token().stop_requested());
  });
}

TEST_CASE("with and timeout give one flat result") {
  test::run_on_1([]() -> task<> {
    auto failing = []() -> task<goro::result<int>> { co_return disk_full; };
    auto partial = []() -> task<goro::io_result> { co_return goro::io_result(3, disk_full); };
    const goro::chan<int> c(1);
    co_await c.send(5);
    c.close();

    const goro::result<int> value = co_await goro::timeout(1h, answer_after(1us));
    const goro::result<int> late = co_await goro::timeout(1ms, answer_after(1h));
    const goro::result<int> failed = co_await goro::timeout(1h, failing());
    const goro::io_result transfer = co_await goro::timeout(1h, partial());
    const goro::result<int> received = co_await goro::timeout(1h, c.recv());
    const goro::result<int> closed = co_await goro::timeout(1h, c.recv());
    const goro::result<> cancelled = co_await goro::with(ended_context(), goro::sleep(1h));
    EXPECT_EQ(value.value(), 42);
    EXPECT_EQ(late.error(), timed_out);
    EXPECT_EQ(failed.error(), disk_full);
    EXPECT(transfer.count() == 3 && transfer.error() == disk_full);
    EXPECT_EQ(received.value(), 5);
    EXPECT_EQ(closed.error(), goro::errc::closed);
    EXPECT_EQ(cancelled.error(), canceled);
  });
}

TEST_CASE("inside an ended context every wait throws, and other exceptions pass through") {
  test::run_on_1([]() -> task<> {
    auto stubborn = []() -> task<> {
      const goro::chan<int> idle;
      EXPECT_THROWS(goro::cancelled, "timed out", co_await test::forever());
      EXPECT_THROWS(goro::cancelled, "timed out", co_await idle.recv());
      EXPECT_THROWS(goro::cancelled, "timed out", co_await goro::select(idle.send(1), idle.recv()));
      throw std::range_error("its own");
    };
    EXPECT_THROWS(std::range_error, "its own", co_await goro::timeout(1ms, stubborn()));
    EXPECT_EQ(co_await answer_after(100us), 42);
  });
}

TEST_CASE("a loop whose waits are always ready is still cancelled") {
  test::run_on_1([]() -> task<> {
    auto busy = []() -> task<> {
      const goro::chan<int> c(1);
      for (;;) {
        co_await c.send(1);
        (void)co_await c.recv();
      }
    };
    EXPECT_EQ((co_await goro::timeout(1ms, busy())).error(), timed_out);
  });
}

TEST_CASE("a task that finishes past its deadline keeps its value") {
  test::run_on_1([]() -> task<> {
    auto slow = []() -> task<int> {
      std::this_thread::sleep_for(3ms);
      co_return 42;
    };
    EXPECT_EQ((co_await goro::timeout(1ms, slow())).value(), 42);
  });
}

TEST_CASE("a ready done case wins over the cancellation of its own select") {
  test::run_on_1_2_16([]() -> task<> {
    auto watch = [](context ctx) -> task<std::size_t> {
      const goro::chan<int> idle;
      co_return (co_await goro::select(idle.recv(), ctx.done())).index();
    };
    for (int round = 0; round < test::scaled(600); ++round) {
      const auto ctx = context().with_timeout(round % 3 == 0 ? round % 50 * 1us : 1h);
      if (round % 3 == 1) goro::go([ctx] { ctx.cancel(); });
      if (round % 3 == 2) ctx.cancel();
      const context watched = round % 2 == 0 ? ctx : ctx.with_cancel();
      EXPECT_EQ((co_await goro::with(ctx, watch(watched))).value_or(0), 1);
    }
  });
}

TEST_CASE("nested timeouts each end what is inside them") {
  test::run_on_1([]() -> task<> {
    auto inner = [](goro::clock::duration limit) -> task<int> {
      EXPECT_EQ((co_await goro::timeout(limit, test::forever())).error(), timed_out);
      co_return co_await answer_after(100us);
    };
    EXPECT_EQ((co_await goro::timeout(1h, inner(1ms))).value(), 42);
    EXPECT_EQ((co_await goro::timeout(1ms, inner(1h))).error(), timed_out);
    const auto unrelated = context().with_cancel();
    EXPECT_EQ((co_await goro::timeout(1ms, goro::with(unrelated, test::forever()))).error(),
              timed_out);
    EXPECT(!unrelated.err());
  });
}

TEST_CASE("shield lets clean-up wait inside an ended context, under a limit of its own") {
  test::run_on_1([]() -> task<> {
    auto clean_up = []() -> task<> {
      EXPECT_THROWS(goro::cancelled, "", co_await test::forever());
      EXPECT_EQ(co_await goro::shield(answer_after(1ms)), 42);
      co_await goro::shield(goro::sleep(100us));
      EXPECT_EQ((co_await goro::shield(goro::timeout(1ms, test::forever()))).error(), timed_out);
      co_await test::forever();
    };
    EXPECT_EQ((co_await goro::with(ended_context(), clean_up())).error(), canceled);
  });
}

TEST_CASE("current_context has the values, deadline and end of what surrounds it") {
  test::run_on_1_2_16([]() -> task<> {
    EXPECT(!goro::current_context().deadline());
    const auto given = context().with_value(user{"ada"}).with_cancel();
    auto inside = [&]() -> task<context> {
      const context current = goro::current_context();
      EXPECT_EQ(current.value<user>()->name, "ada");
      EXPECT(current.deadline().has_value());
      auto unrelated = goro::spawn([] { EXPECT(!goro::current_context().value<user>()); });
      co_await unrelated;
      auto watcher = goro::spawn([current]() -> task<> { co_await current.done(); });
      given.cancel(disk_full);
      co_await goro::shield(watcher.done());
      co_return current;
    };
    const context kept = (co_await goro::with(given, goro::timeout(1h, inside()))).value();
    EXPECT_EQ(kept.cause(), disk_full);
    EXPECT(!goro::current_context().err());
  });
}

TEST_CASE("a context with children from many Ps cancels them all, and lives as long as any") {
  test::run({.procs = 4}, []() -> task<> {
    std::atomic<int> live = 0;
    std::vector<context> children(400);
    {
      const auto root = context().with_value(test::tracked(live)).with_cancel();
      // Each child is made in turn as if on another P, which is what makes the root spread out.
      for (std::size_t index = 0; index < children.size(); ++index) {
        auto& thread = goro::detail::this_thread();
        const goro::detail::runtime_section section(thread);
        auto* const own = std::exchange(thread.proc, thread.sched->processors()[index % 4].get());
        children[index] = root.with_timeout(1h);
        thread.proc = own;
      }
      EXPECT(children.back().state()->parent() != root.state().get());
      root.cancel(disk_full);
      EXPECT(root.with_cancel().err() == canceled);
    }
    for (context& child : children) {
      EXPECT(child.cause() == disk_full && child.value<test::tracked>());
      EXPECT_EQ(live, 1);
      child = {};
    }
    EXPECT_EQ(live, 0);
    co_return;
  });
}

TEST_CASE("a deadline's stop callbacks run in a goroutine, even if its P is stuck") {
  test::run({.procs = 2, .time_slice = 1h}, []() -> goro::task<> {
    const goro::context ctx = goro::context().with_timeout(50ms);
    std::atomic<std::size_t> goroutines = SIZE_MAX;
    const std::stop_callback note(ctx.stop_token(), [&] { goroutines = goro::num_goroutines(); });
    while (goroutines == SIZE_MAX) {}
    EXPECT(goroutines > 0);
    co_return;
  });
}
