#include "fixtures.hpp"

#include <array>

using namespace std::chrono_literals;
using goro::chan;
using goro::otherwise;
using goro::select;
using goro::task;

namespace {

using box = std::unique_ptr<int>;
using recv_case = goro::recv_case<int>;

chan<int> closed_channel() {
  const chan<int> c;
  c.close();
  return c;
}

/// A tenth either way is over seven standard deviations at the counts used here.
void expect_even(const auto& counts, int each) {
  for (const int count : counts) EXPECT(count > each * 9 / 10 && count < each * 11 / 10);
}

goro::cancel_context sometimes_cancelled(int round) {
  auto ctx = goro::context().with_cancel();
  if (round % 4 == 0) goro::go([ctx] { ctx.cancel(); });
  return ctx;
}

task<> send_impatiently(chan<box> c, int first, int count) {
  box value;
  for (int passed = 0, round = 0; passed < count; ++round) {
    const goro::context ctx = sometimes_cancelled(round);
    if (!value) value = std::make_unique<int>(first + passed);
    const auto chosen =
        co_await select(c.send(goro::moved(value)), goro::sleep(round % 20 * 1us), ctx.done());
    EXPECT_EQ(chosen.index() == 0, !value);
    passed += chosen.index() == 0;
  }
}

task<> receive_impatiently(chan<box> c, test::ledger& arrived, int count) {
  for (int passed = 0, round = 0; passed < count; ++round) {
    const goro::context ctx = sometimes_cancelled(round);
    const auto chosen = co_await select(c.recv(), goro::sleep(round % 20 * 1us), ctx.done());
    if (chosen.index() != 0) continue;
    arrived.mark(*std::get<0>(chosen).value());
    ++passed;
  }
}

}  // namespace

TEST_CASE("select gives the one ready case and its value") {
  test::run_on_1([]() -> task<> {
    const chan<int> idle;
    const chan<std::string> words(1);
    const std::string word = "ready";
    EXPECT_EQ((co_await select(idle.recv(), words.send(word), goro::sleep(1h))).index(), 1);
    auto chosen = co_await select(words.send(word), idle.send(1), words.recv(), otherwise);
    static_assert(
        std::is_same_v<decltype(chosen), std::variant<std::monostate, std::monostate,
                                                      std::optional<std::string>, std::monostate>>);
    EXPECT_EQ(std::get<2>(chosen), word);
  });
}

TEST_CASE("otherwise is taken only when nothing is ready") {
  test::run_on_1([]() -> task<> {
    const chan<int> idle, nil(nullptr), closed = closed_channel();
    for (int round = 0; round < 1'000; ++round) {
      EXPECT_EQ((co_await select(idle.recv(), idle.send(1), nil.recv(), otherwise)).index(), 3);
      EXPECT_EQ((co_await select(idle.recv(), closed.recv(), otherwise)).index(), 1);
    }
  });
}

TEST_CASE("otherwise is not taken while some case is ready at every instant") {
  test::run_on_1_2_16([]() -> task<> {
    const chan<int> a(1);
    std::atomic<bool> over = false;
    const std::jthread juggler([&] {
      while (!over) {
        if (!a.try_send(0)) (void)a.try_recv();
      }
    });
    for (int round = 0; round < test::scaled(20'000); ++round) {
      // A buffer of one either has a value or has room.
      EXPECT((co_await select(a.recv(), a.send(0), otherwise)).index() != 2);
    }
    over = true;
  });
}

TEST_CASE("select chooses uniformly among the ready cases, wherever the idle ones stand") {
  test::run_on_1([]() -> task<> {
    constexpr int each = 4'000;
    const chan<int> idle, a = closed_channel(), b = closed_channel(), roomy(goro::unbounded);
    std::array<int, 6> wins{};
    int repeats = 0;
    std::size_t last = 0;
    for (int round = 0; round < 3 * each; ++round) {
      const auto chosen = co_await select(idle.recv(), idle.recv(), idle.recv(), a.recv(), b.recv(),
                                          roomy.send(round));
      ++wins.at(chosen.index());
      repeats += std::exchange(last, chosen.index()) == chosen.index();
    }
    expect_even(std::array{wins[3], wins[4], wins[5], repeats}, each);
  });
}

TEMPLATE_TEST_CASE_SIG("a long select stays uniform among cases that only look ready", "",
                       ((std::size_t Count), Count), 16, 17) {
  test::run_on_1([]() -> task<> {
    constexpr int each = 4'000;
    goro::wait_group unfinished, finished;
    unfinished.add(1);
    const auto select_all = [&]<std::size_t... I>(std::index_sequence<I...>) {
      return select((I % 7 == 0 || I == Count - 1 ? finished : unfinished).wait()...);
    };
    std::array<int, Count> wins{};
    for (int round = 0; round < 4 * each; ++round) {
      const auto chosen = co_await select_all(std::make_index_sequence<Count>());
      ++wins.at(chosen.index());
    }
    unfinished.done();
    EXPECT_EQ(wins[0] + wins[7] + wins[14] + wins.back(), 4 * each);
    expect_even(std::array{wins[0], wins[7], wins[14], wins.back()}, each);
  });
}

TEST_CASE("a waiting select is woken by each kind of case") {
  test::run_in_order([]() -> task<> {
    for (std::size_t winner = 0; winner < 6; ++winner) {
      const chan<int> in, out;
      const goro::timer alarm(1h);
      const auto ctx = goro::context().with_cancel();
      goro::wait_group work;
      work.add(1);
      const chan<> finish;
      auto worker = goro::spawn([&]() -> task<> { (void)co_await finish.recv(); });
      auto chooser = goro::spawn([&]() -> task<std::size_t> {
        co_return (co_await select(in.recv(), out.send(1), alarm.wait(), ctx.done(), work.wait(),
                                   worker.done(), goro::sleep(1h)))
            .index();
      });
      co_await test::settle();
      const std::array<std::function<void()>, 6> triggers{[&] { in.try_send(1).value(); },
                                                          [&] { out.try_recv().value(); },
                                                          [&] { alarm.reset(1us); },
                                                          [&] { ctx.cancel(); },
                                                          [&] { work.done(); },
                                                          [&] { finish.close(); }};
      triggers.at(winner)();
      EXPECT_EQ(co_await chooser, winner);

      EXPECT_EQ(in.try_send(1).error(), goro::errc::would_block);  // The losers have left.
      EXPECT_EQ(out.try_recv().error(), goro::errc::would_block);
      if (winner != 4) work.done();
      if (winner != 5) finish.close();
      co_await worker;
    }
  });
}

TEST_CASE("of several sleeps in a select the earliest wins") {
  test::run_on_1([]() -> task<> {
    const chan<int> nil(nullptr);
    const auto start = goro::clock::now();
    const auto chosen = co_await select(goro::sleep(2h), nil.recv(), goro::sleep(2ms), nil.send(1),
                                        goro::sleep(1h));
    EXPECT_EQ(chosen.index(), 2);
    EXPECT(goro::clock::now() - start >= 2ms);
  });
}

TEST_CASE("a select with nothing that can become ready waits until it is cancelled") {
  test::run_on_1([]() -> task<> {
    const chan<int> nil(nullptr);
    auto all_nil = [&]() -> task<> { co_await select(nil.recv(), nil.send(1)); };
    auto no_cases = []() -> task<> {
      std::vector<recv_case> none;
      co_await select(none);
    };
    EXPECT_EQ((co_await goro::timeout(1ms, all_nil())).error(), std::errc::timed_out);
    EXPECT_EQ((co_await goro::timeout(1ms, no_cases())).error(), std::errc::timed_out);
  });
}

TEST_CASE("a send that loses a select keeps its value") {
  test::run_on_1([]() -> task<> {
    const chan<box> c;
    box value = std::make_unique<int>(9);
    // NOLINTBEGIN(bugprone-use-after-move)
    EXPECT_EQ((co_await select(c.send(std::move(value)), otherwise)).index(), 1);
    EXPECT_EQ((co_await select(c.send(std::move(value)), goro::sleep(1ms))).index(), 1);
    EXPECT(value && *value == 9);
    // NOLINTEND(bugprone-use-after-move)
  });
}

TEST_CASE("a send on a closed channel is a ready case that throws") {
  test::run_on_1([]() -> task<> {
    const chan<int> idle, closed = closed_channel();
    EXPECT_THROWS(goro::closed_channel, "closed",
                  co_await select(idle.recv(), closed.send(1), otherwise));
  });
}

TEST_CASE("a select that sends and receives on one channel pairs with others, never itself") {
  test::run_on_1_2_16([]() -> task<> {
    const chan<int> c;
    EXPECT_EQ((co_await select(c.send(0), c.recv(), goro::sleep(1ms))).index(), 2);
    std::atomic<int> balance = 0;
    co_await test::in_parallel(2, [&](int self) -> task<> {
      for (int round = 0; round < test::scaled(5'000); ++round) {
        const auto chosen = co_await select(c.send(self), c.recv());
        if (chosen.index() == 1) EXPECT_EQ(std::get<1>(chosen), 1 - self);
        balance += chosen.index() == 0 ? 1 : -1;
      }
    });
    EXPECT_EQ(balance, 0);
  });
}

TEST_CASE("the same receive twice in a select takes one value and keeps the queue whole") {
  test::run_in_order([]() -> task<> {
    const chan<int> c;
    goro::wait_group all;
    co_await test::line_up(all, 4, [&](int i) -> task<> {
      if (i % 2 == 1) {
        EXPECT_EQ(co_await c.recv(), i);
      } else {
        const auto chosen = co_await select(c.recv(), c.recv());
        EXPECT_EQ(std::visit([](auto value) { return value; }, chosen), i);
      }
    });
    for (int i = 0; i < 4; ++i) EXPECT(c.try_send(i));
    EXPECT(!c.try_send(4));
    co_await all.wait();
  });
}

TEST_CASE("only the winner's handler runs, and select gives its value") {
  test::run_on_1([]() -> task<> {
    const chan<int> idle, c(1);
    int sent = 0, others = 0;
    co_await select(idle.recv().then([&](auto) { ++others; }), c.send(20).then([&] { ++sent; }),
                    otherwise.then([&] { ++others; }));
    const auto chosen =
        co_await select(goro::sleep(1h).then([&] { ++others; }),
                        c.recv().then([](std::optional<int> n) { return std::to_string(*n + 1); }));
    EXPECT_EQ(std::get<1>(chosen), "21");
    EXPECT_EQ(std::get<1>(co_await select(c.recv(), otherwise.then([] { return 5; }))), 5);
    EXPECT_EQ(sent, 1);
    EXPECT_EQ(others, 0);
  });
}

TEST_CASE("a handler may use the select's own channels, and may throw") {
  test::run_on_1([]() -> task<> {
    const chan<int> idle, c(1);
    co_await select(idle.recv(), c.send(1).then([&] { c.close(); }));
    EXPECT_THROWS(std::range_error, "handler", co_await select(idle.recv(), c.recv().then([](auto) {
                    throw std::range_error("handler");
                  })));
    EXPECT_EQ(c.try_recv().error(), goro::errc::closed);
    EXPECT_EQ(idle.try_send(1).error(), goro::errc::would_block);
  });
}

TEST_CASE("a lock's handler runs with the lock held, even if it does not take the guard") {
  test::run_on_1([]() -> task<> {
    goro::mutex m;
    co_await select(m.lock().then([&] { EXPECT(!m.try_lock()); }), goro::sleep(1h));
    EXPECT(m.try_lock());
  });
}

TEST_CASE("an owning handler is destroyed once") {
  test::run_on_1([]() -> task<> {
    const chan<int> closed = closed_channel();
    std::atomic<int> live = 0;
    {
      const test::tracked original(live);
      auto handler = [original](auto) {};
      co_await select(closed.recv().then(handler), goro::sleep(1h));
      co_await select(closed.recv().then(goro::moved(handler)), goro::sleep(1h));
#if !GORO_GCC_12  // Which refuses this form.
      co_await select(closed.recv().then([original](auto) {}), goro::sleep(1h));
#endif
      EXPECT_EQ(live, 2);
    }
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("a select over a range merges a thousand channels") {
  test::run_on_1_2_16([]() -> task<> {
    const int count = test::scaled(1'000);
    std::vector<chan<int>> sources(count);
    for (int i = 0; i < count; i += 10) {
      goro::go([i](chan<int> c) -> task<> { co_await c.send(i); }, sources[i]);
    }
    test::ledger arrived(count / 10);
    for (int left = count / 10; left > 0; --left) {
      std::vector<recv_case> cases;
      for (const chan<int>& source : sources) cases.push_back(source.recv());
      const auto chosen = co_await select(cases);
      EXPECT_EQ(chosen.value, static_cast<int>(chosen.index));
      arrived.mark(chosen.value.value() / 10);
      sources[chosen.index] = chan<int>(nullptr);
    }
    EXPECT_EQ(arrived.lost_or_doubled(), 0);
  });
}

TEST_CASE("a select over a range chooses uniformly") {
  test::run_on_1([]() -> task<> {
    constexpr int each = 4'000;
    const std::array sources{chan<int>(), closed_channel(), closed_channel(), closed_channel()};
    std::array<int, 3> wins{};
    for (int round = 0; round < 3 * each; ++round) {
      std::vector<recv_case> cases;
      for (const chan<int>& source : sources) cases.push_back(source.recv());
      ++wins.at((co_await select(cases)).index - 1);
    }
    expect_even(wins, each);
  });
}

TEST_CASE("selects that name the same channels in opposite orders pass each value once") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int pairs = 4, each = test::scaled(4'000);
    const std::array c{chan<box>(), chan<box>(), chan<box>(2)};
    test::ledger arrived(pairs * each);
    co_await test::in_parallel(2 * pairs, [&](int self) -> task<> {
      const chan<box>&x = c.at(self % 3), &y = c.at((self + 1 + self / 3 % 2) % 3),
            &z = c.at((self + 2 - self / 3 % 2) % 3);
      for (int i = 0; i < each; ++i) {
        if (self < pairs) {
          box value = std::make_unique<int>(self * each + i);
          co_await select(x.send(std::move(value)), y.send(std::move(value)),
                          z.send(std::move(value)));
          EXPECT(!value);
        } else {
          std::visit([&](const auto& got) { arrived.mark(*got.value()); },
                     co_await select(x.recv(), y.recv(), z.recv()));
        }
      }
    });
    EXPECT_EQ(arrived.lost_or_doubled(), 0);
  });
}

TEST_CASE("a short timer or a context that wins a select never costs a value") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int pairs = 3, each = test::scaled(3'000);
    for (const int capacity : {0, 1}) {
      const chan<box> c(capacity);
      test::ledger arrived(pairs * each);
      co_await test::in_parallel(2 * pairs, [&](int self) {
        if (self < pairs) return send_impatiently(c, self * each, each);
        return receive_impatiently(c, arrived, each);
      });
      EXPECT_EQ(arrived.lost_or_doubled(), 0);
    }
  });
}

TEST_CASE("a select over a span leaves the values of the sends that lose") {
  test::run_on_1([]() -> goro::task<> {
    const goro::chan<std::unique_ptr<int>> c(1);
    std::vector<goro::send_case<std::unique_ptr<int>>> cases;
    cases.push_back(c.emplace(std::make_unique<int>(7)));
    co_await c.emplace();
    EXPECT(!co_await goro::select(std::span(cases), goro::otherwise));
    EXPECT(c.try_recv());
    (void)co_await goro::select(std::span(cases));
    const std::unique_ptr<int> got = c.try_recv().value();
    EXPECT(got && *got == 7);
  });
}

TEST_CASE("a select over a range with otherwise gives a ready case, or nothing") {
  test::run_on_1([]() -> goro::task<> {
    const goro::chan<int> empty, stocked(1);
    std::array cases{empty.recv(), stocked.recv()};
    const auto none = co_await goro::select(cases, goro::otherwise);
    EXPECT(!none);
    co_await stocked.send(7);
    const auto chosen = co_await goro::select(cases, goro::otherwise);
    EXPECT_EQ(chosen.value().index, 1);
    EXPECT_EQ(chosen.value().value, 7);
  });
}
