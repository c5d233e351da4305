#include "fixtures.hpp"

#include <array>
#include <limits>

using namespace std::chrono_literals;
using goro::chan;
using goro::task;

namespace {

using box = std::unique_ptr<int>;

/// Its move throws while `*armed`, and then leaves the source as it was.
struct fragile {
  fragile(int value, const bool& when) : number(value), armed(&when) {}
  // NOLINTNEXTLINE(*-noexcept-move-*, *-exception-escape)
  fragile(fragile&& other) : number(other.number), armed(other.armed) {
    if (*armed) throw std::runtime_error("move failed");
    other.number = -1;
  }
  int number;
  const bool* armed;
};

template <class C>
concept can_send = requires(C c) { c.send(1); };
template <class C>
concept can_recv = requires(C c) { c.recv(); };
template <class C>
concept can_close = requires(C c) { c.close(); };

task<> send_numbers(goro::send_chan<int> out, int count) {
  for (int i = 0; i < count; ++i) co_await out.send(i);
  out.close();
}

task<std::vector<int>> drain(goro::recv_chan<int> in) {
  std::vector<int> got;
  while (auto n = co_await in.recv()) got.push_back(*n);
  co_return got;
}

/// Takes a few microseconds between finding that it must wait and suspending.
template <class Operation>
struct hesitant : Operation {
  hesitant(Operation plain, int turn) : Operation(std::move(plain)), delay(turn % 8 * 500ns) {}
  void enlist() noexcept {
    for (const auto end = goro::clock::now() + delay; goro::clock::now() < end;) {}
    Operation::enlist();
  }
  std::chrono::nanoseconds delay;
};

chan<int> make_channel(int capacity) {
  return capacity < 0 ? chan<int>(goro::unbounded) : chan<int>(capacity);
}

}  // namespace

TEST_CASE("values arrive in order at every capacity") {
  test::run_on_1_2_16([]() -> task<> {
    const std::vector<int> sent = test::numbers(test::scaled(20'000));
    for (const int capacity : {0, 1, 2, 7, 64, -1}) {
      const chan<int> c = make_channel(capacity);
      goro::go(send_numbers, c, static_cast<int>(sent.size()));
      const std::vector<int> got = co_await drain(c);
      EXPECT(got == sent);
    }
  });
}

TEST_CASE("no wake-up is lost between a failed check and the suspension") {
  test::run({.procs = 2}, []() -> task<> {
    for (const int capacity : {0, 1, 2}) {
      const chan<int> c(capacity);
      co_await test::in_parallel(2, [&](int side) -> task<> {
        for (int i = 0; i < test::scaled(10'000); ++i) {
          if (side == 0) co_await hesitant(c.send(i), i);
          if (side == 1) EXPECT_EQ(co_await hesitant(c.recv(), i / 8), i);
        }
      });
    }
  });
}

TEST_CASE("many senders and receivers pass each value once, and keep each sender's order") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int pairs = 8, each = test::scaled(2'000);
    for (const int capacity : {0, 1, 16, -1}) {
      const chan<int> c = make_channel(capacity);
      test::ledger arrived(pairs * each);
      auto receivers = goro::spawn([&] {
        return test::in_parallel(pairs, [&](int) -> task<> {
          std::array<int, pairs> next{};
          while (auto n = co_await c.recv()) {
            arrived.mark(*n);
            EXPECT(std::exchange(next.at(*n / each), *n + 1) <= *n);
          }
        });
      });
      co_await test::in_parallel(pairs, [&](int sender) -> task<> {
        for (int i = 0; i < each; ++i) co_await c.send(sender * each + i);
      });
      c.close();
      co_await receivers;
      EXPECT_EQ(arrived.lost_or_doubled(), 0);
    }
  });
}

TEST_CASE("a send waits once exactly the capacity is used") {
  test::run_in_order([]() -> task<> {
    for (const int capacity : {0, 1, 3, 100}) {
      const chan<int> c(capacity);
      EXPECT_EQ(c.capacity(), capacity);
      for (int i = 0; i < capacity; ++i) co_await c.send(i);
      auto sender = goro::spawn([&]() -> task<> { co_await c.send(capacity); });
      co_await test::settle();
      EXPECT_EQ(goro::num_goroutines(), 2);
      EXPECT_EQ(c.size(), capacity);

      EXPECT_EQ(co_await c.recv(), 0);
      co_await sender;
      EXPECT_EQ(c.size(), capacity);
    }
  });
}

TEST_CASE("waiting senders and waiting receivers are served in order of arrival") {
  test::run_in_order([]() -> task<> {
    constexpr int count = 6;
    for (const int capacity : {0, 2}) {
      const chan<int> c(capacity);
      goro::wait_group all;
      co_await test::line_up(all, count, [&](int i) -> task<> { co_await c.send(i); });
      for (int i = 0; i < count; ++i) EXPECT_EQ(co_await c.recv(), i);

      co_await test::line_up(all, count, [&](int i) -> task<> { EXPECT_EQ(co_await c.recv(), i); });
      for (int i = 0; i < count; ++i) co_await c.send(i);
      co_await all.wait();
    }
  });
}

TEST_CASE("a value sent to a waiting receiver cannot be taken by a latecomer") {
  test::run_in_order([]() -> task<> {
    const chan<int> c(1);
    auto receiver = goro::spawn([&]() -> task<> { EXPECT_EQ(co_await c.recv(), 5); });
    co_await test::settle();
    co_await c.send(5);
    EXPECT_EQ(c.try_recv().error(), goro::errc::would_block);
    co_await receiver;
  });
}

TEST_CASE("a closed channel gives up its buffer, and then nothing for ever") {
  test::run_on_1([]() -> task<> {
    const chan<int> c(2);
    co_await c.send(1);
    co_await c.send(2);
    c.close();
    EXPECT_EQ(co_await c.recv(), 1);
    EXPECT_EQ(c.try_recv().value(), 2);
    for (int again = 0; again < 3; ++again) EXPECT(!co_await c.recv());
    EXPECT_EQ(c.try_recv().error(), goro::errc::closed);
  });
}

TEST_CASE("sending on or closing a closed channel throws") {
  test::run_on_1([]() -> task<> {
    const chan<int> c(1);
    c.close();
    EXPECT_THROWS(goro::closed_channel, "closed channel", co_await c.send(1));
    EXPECT_THROWS(goro::closed_channel, "closed channel", c.close());
    EXPECT_EQ(c.size(), 0);
  });
}

TEST_CASE("a close from another thread wakes every waiter, in a select or not") {
  test::run_on_1_2_16([]() -> task<> {
    const chan<int> full(1), empty, idle;
    co_await full.send(7);
    std::atomic<int> started = 0;
    const std::jthread closer([&] {
      while (started < 200) std::this_thread::sleep_for(1ms);
      full.close();
      empty.close();
    });
    co_await test::in_parallel(200, [&](int i) -> task<> {
      ++started;
      if (i % 4 == 0) {
        EXPECT_THROWS(goro::closed_channel, "closed", co_await full.send(i));
      } else if (i % 4 == 1) {
        EXPECT_THROWS(goro::closed_channel, "closed",
                      co_await goro::select(idle.recv(), full.send(i)));
      } else if (i % 4 == 2) {
        EXPECT(!co_await empty.recv());
      } else {
        EXPECT(!std::get<1>(co_await goro::select(idle.recv(), empty.recv())));
      }
    });
    EXPECT_EQ(co_await full.recv(), 7);
    EXPECT(!co_await full.recv());
  });
}

TEST_CASE("a nil channel is empty, never ready, and cannot be closed") {
  test::run_on_1([]() -> task<> {
    const chan<int> nil(nullptr);
    EXPECT_EQ(nil.size(), 0);
    EXPECT_EQ(nil.capacity(), 0);
    EXPECT_EQ(nil.try_send(1).error(), goro::errc::would_block);
    EXPECT_EQ(nil.try_recv().error(), goro::errc::would_block);
    EXPECT_EQ((co_await goro::timeout(1ms, nil.send(1))).error(), std::errc::timed_out);
    EXPECT_EQ((co_await goro::timeout(1ms, nil.recv())).error(), std::errc::timed_out);
    EXPECT_THROWS(goro::panic, "nil channel", nil.close());
  });
}

TEST_CASE("a capacity that is negative or beyond memory is refused") {
  int negative = -1;
  CHECK_THROWS_AS(chan<int>(negative), goro::panic);
  CHECK_THROWS_AS(chan<int>(std::numeric_limits<std::size_t>::max() / 2), goro::panic);
}

TEST_CASE("an unbounded channel keeps its order as it grows and shrinks") {
  const chan<box> c(goro::unbounded);
  int sent = 0, received = 0, out_of_order = 0;
  for (const int level : {3, 1, 40, 17, 5'000, 2, 300, 0}) {
    while (sent - received < level) c.try_send(std::make_unique<int>(sent++)).value();
    while (sent - received > level) out_of_order += *c.try_recv().value() != received++;
    CHECK(c.size() == static_cast<std::size_t>(level));
  }
  CHECK(out_of_order == 0);
}

TEST_CASE("a directional channel offers only its own direction") {
  STATIC_REQUIRE((can_send<goro::send_chan<int>> && can_close<goro::send_chan<int>>));
  STATIC_REQUIRE((can_recv<goro::recv_chan<int>> && !can_recv<goro::send_chan<int>>));
  STATIC_REQUIRE((!can_send<goro::recv_chan<int>> && !can_close<goro::recv_chan<int>>));
  STATIC_REQUIRE(!std::is_constructible_v<chan<int>, goro::recv_chan<int>>);
  STATIC_REQUIRE(!std::is_constructible_v<goro::send_chan<int>, goro::recv_chan<int>>);
}

TEST_CASE("a signal channel counts its signals") {
  test::run_on_1([]() -> task<> {
    const chan<> signals(2);
    co_await signals.send();
    co_await signals.send();
    EXPECT_EQ(signals.size(), 2);
    signals.close();
    int received = 0;
    while (co_await signals.recv()) ++received;
    EXPECT_EQ(received, 2);
  });
}

TEST_CASE("a value that is not sent stays with its sender") {
  test::run_on_1([]() -> task<> {
    const chan<box> c;
    box value = std::make_unique<int>(3);
    // NOLINTBEGIN(bugprone-use-after-move)
    EXPECT_EQ(c.try_send(std::move(value)).error(), goro::errc::would_block);
    EXPECT(!co_await goro::timeout(1ms, c.send(std::move(value))));
    c.close();
    EXPECT_EQ(c.try_send(std::move(value)).error(), goro::errc::closed);
    EXPECT_THROWS(goro::closed_channel, "closed", co_await c.send(std::move(value)));
    EXPECT(value && *value == 3);
    // NOLINTEND(bugprone-use-after-move)
  });
}

TEST_CASE("try_send and try_recv meet a waiting partner on an unbuffered channel") {
  test::run_in_order([]() -> task<> {
    const chan<int> c;
    auto echo = goro::spawn([&]() -> task<> {
      const std::optional<int> got = co_await c.recv();
      co_await c.send(got.value() + 1);
    });
    co_await test::settle();
    EXPECT(c.try_send(1));
    co_await test::settle();
    EXPECT_EQ(c.try_recv().value(), 2);
    co_await echo;
  });
}

TEST_CASE("try_recv never finds a channel idle that goes from holding a value to closed") {
  test::run_on_1_2_16([]() -> task<> {
    for (int round = 0; round < test::scaled(3'000); ++round) {
      const chan<int> c(1);
      co_await c.send(1);
      auto prober = goro::spawn([&] { EXPECT(c.try_recv().error() != goro::errc::would_block); });
      c.close();
      (void)co_await c.recv();
      co_await prober;
    }
  });
}

TEST_CASE("a send whose move throws leaves the channel and its waiting receiver as they were") {
  test::run_in_order([]() -> task<> {
    for (const int capacity : {0, 1}) {
      const chan<fragile> c(capacity);
      const chan<int> idle;
      bool armed = true;
      fragile value(1, armed);
      auto receiver = goro::spawn([&]() -> task<> {
        EXPECT_EQ(std::get<0>(co_await goro::select(c.recv(), idle.recv()))->number, 1);
      });
      co_await test::settle();
      EXPECT_THROWS(std::runtime_error, "move failed", co_await c.send(goro::moved(value)));
      EXPECT_THROWS(std::runtime_error, "move failed",
                    co_await goro::select(idle.recv(), c.send(goro::moved(value))));
      EXPECT_EQ(c.size(), 0);
      armed = false;
      co_await c.send(std::move(value));
      co_await receiver;
    }
  });
}

TEST_CASE("a receive whose move throws leaves the value for the next one") {
  test::run_in_order([]() -> task<> {
    for (const int capacity : {0, 1}) {
      const chan<fragile> c(capacity);
      bool armed = false;
      auto sender = goro::spawn([&]() -> task<> {
        for (int i = 0; i < 2; ++i) co_await c.send(fragile(i, armed));
      });
      co_await test::settle();
      armed = true;
      EXPECT_THROWS(std::runtime_error, "move failed", co_await c.recv());
      armed = false;
      for (int i = 0; i < 2; ++i) EXPECT_EQ((co_await c.recv())->number, i);
      co_await sender;
    }
  });
}

TEST_CASE("a waiting sender whose move throws does not cost the receiver its value") {
  test::run_in_order([]() -> task<> {
    const chan<fragile> c(1);
    const bool never = false, always = true;
    co_await c.send(fragile(0, never));
    goro::wait_group senders;
    co_await test::line_up(senders, 2, [&](int i) -> task<> {
      if (i == 0) {
        EXPECT_THROWS(std::runtime_error, "move failed", co_await c.send(fragile(-1, always)));
      } else {
        co_await c.send(fragile(1, never));
      }
    });
    for (int i = 0; i < 2; ++i) EXPECT_EQ((co_await c.recv())->number, i);
    co_await senders.wait();
  });
}

TEST_CASE("the last handle destroys what is left in the buffer") {
  std::atomic<int> live = 0;
  std::optional<goro::recv_chan<test::tracked>> last;
  {
    const chan<test::tracked> c(4);
    for (int i = 0; i < 4; ++i) c.try_send(test::tracked(live)).value();
    c.try_recv().value();
    last.emplace(c);
  }
  CHECK(live == 3);
  last.reset();
  CHECK(live == 0);
}

TEST_CASE("a buffer respects its values' alignment") {
  struct alignas(128) wide {
    wide() = default;
    wide(const wide& other)
        : aligned(other.aligned && std::bit_cast<std::uintptr_t>(this) % 128 == 0) {}
    bool aligned = true;
  };
  for (const chan<wide>& c : {chan<wide>(3), chan<wide>(goro::unbounded)}) {
    for (int i = 0; i < 3; ++i) c.try_send(wide()).value();
    for (int i = 0; i < 3; ++i) CHECK(c.try_recv()->aligned);
  }
}

TEST_CASE("owning aggregates and lambdas written in awaited sends are destroyed once") {
  test::run_on_1([]() -> task<> {
    struct parcel {
      test::tracked contents;
    };
    std::atomic<int> live = 0;
    {
      const test::tracked original(live);
      const chan<parcel> parcels(8);
      const chan<std::function<void()>> jobs(8);
      parcel named{original};
      auto job = [original] {};

      co_await parcels.send(named);
      co_await parcels.emplace(original);
      co_await goro::select(parcels.emplace(original), goro::sleep(1h));
      co_await parcels.send(goro::moved(named));
      co_await jobs.send(job);
#if !GORO_GCC_12  // Which refuses these forms.
      co_await parcels.send(parcel{original});
      co_await goro::select(parcels.send(parcel{original}), goro::sleep(1h));
      co_await jobs.send([original] {});
#endif
      EXPECT_EQ(live, 3 + parcels.size() + jobs.size());
    }
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("plain threads and goroutines pass each value once through blocking calls") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int threads = 4, each = test::scaled(500);
    for (const int capacity : {0, 2}) {
      const chan<box> in(capacity), out(capacity);
      test::ledger arrived(threads * each);
      std::vector<std::jthread> plain;
      for (int t = 0; t < threads; ++t) {
        plain.emplace_back([&, t] {
          for (int i = 0; i < each; ++i) in.blocking_send(std::make_unique<int>(t * each + i));
        });
        plain.emplace_back([&] {
          while (auto value = out.blocking_recv()) arrived.mark(**value);
        });
      }
      co_await test::in_parallel(threads, [&](int) -> task<> {
        for (int i = 0; i < each; ++i) {
          std::optional<box> value = co_await in.recv();
          co_await out.send(std::move(value).value());
        }
      });
      out.close();
      plain.clear();
      EXPECT_EQ(arrived.lost_or_doubled(), 0);
    }
  });
}

TEST_CASE("a blocking call inside a goroutine is refused, with the fix") {
  test::run_on_1([] {
    const chan<int> c(1);
    EXPECT_THROWS(goro::panic, "co_await", c.blocking_send(1));
    EXPECT_THROWS(goro::panic, "co_await", c.blocking_recv());
  });
}

TEST_CASE("a channel works between plain threads with no runtime") {
  const test::watchdog guard;
  const chan<int> c;
  const std::jthread sender([&] {
    for (int i = 0; i < 1'000; ++i) c.blocking_send(i);
    EXPECT_THROWS(goro::closed_channel, "closed", c.blocking_send(-1));
  });
  for (int i = 0; i < 1'000; ++i) EXPECT_EQ(c.blocking_recv(), i);
  c.close();
  EXPECT(!c.blocking_recv());
}

TEST_CASE("a channel that outlives its runtime passes over the goroutines left waiting") {
  const chan<int> c(1);
  test::run_in_order([&]() -> task<> {
    goro::go([&]() -> task<> { (void)co_await c.recv(); });
    co_await test::settle();
  });
  CHECK(c.try_send(4));
  CHECK(c.try_recv().value() == 4);
}
