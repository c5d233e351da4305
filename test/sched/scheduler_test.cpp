#include "sched/process.hpp"
#include "sched/vitals.hpp"
#include "support.hpp"

using namespace std::chrono_literals;

namespace {

/// Goroutines that each spin, with no await, until all of them are running.
goro::task<> meet_while_spinning(int count) {
  std::atomic<int> arrived = 0;
  goro::wait_group spinners;
  for (int spinner = 0; spinner < count; ++spinner) {
    spinners.go([&] {
      for (++arrived; arrived < count;) std::this_thread::yield();
    });
  }
  co_await spinners.wait();
}

/// Leaves it to the Ps alone to keep things moving.
goro::options without_preemption(int procs) { return {.procs = procs, .time_slice = 1h}; }

/// Checks that `nuisance(stop)`, which awaits all the time, starves nothing.
template <class Nuisance>
void check_fairness_beside(Nuisance nuisance) {
  for (const int procs : {1, 2, 16}) {
    test::run(without_preemption(procs), [&]() -> goro::task<> {
      std::atomic<bool> stop = false;
      goro::wait_group nuisances;
      for (int copy = 0; copy < std::min(procs, 2); ++copy) nuisances.go(nuisance, std::ref(stop));
      co_await test::check_vitals();
      stop = true;
      co_await nuisances.wait();
    });
  }
}

/// Passes a value back and forth, with a partner of its own.
goro::task<> ping_pong(const std::atomic<bool>& stop) {
  const goro::chan<int> ball;
  goro::go([ball]() -> goro::task<> {
    while (const auto hits = co_await ball.recv()) co_await ball.send(*hits + 1);
  });
  for (int hits = 0; !stop; hits = (hits + 1) % 1000) {
    co_await ball.send(hits);
    EXPECT_EQ(co_await ball.recv(), hits + 1);
  }
  ball.close();
}

goro::task<> fan_out(int depth, std::atomic<int>& leaves) {
  if (depth == 0) {
    leaves.fetch_add(1, std::memory_order_relaxed);
    co_return;
  }
  goro::wait_group children;
  for (int child = 0; child < 10; ++child) children.go(fan_out, depth - 1, std::ref(leaves));
  co_await children.wait();
}

}  // namespace

TEST_CASE("goroutines that yield take turns") {
  test::run_on_1([]() -> goro::task<> {
    std::atomic<int> started = 0;
    std::array<std::atomic<int>, 3> turns{};
    goro::wait_group players;
    for (std::atomic<int>& mine : turns) {
      players.go([&]() -> goro::task<> {
        for (++started; started < 3;) co_await goro::yield();
        for (; mine < 10; ++mine) co_await goro::yield();
        for (const std::atomic<int>& other : turns) EXPECT(other >= 5);
      });
    }
    co_await players.wait();
  });
}

TEST_CASE("a yield lets the goroutine just started go first, wherever a turn ends") {
  test::run_in_order([]() -> goro::task<> {
    const auto nothing = []() -> goro::task<> { co_return; };
    for (int round = 0; round < 3000; ++round) {
      for (int call = 0; call < round % 1100; ++call) co_await nothing();
      const auto ran = std::make_shared<std::atomic<bool>>(false);
      goro::go([ran] { *ran = true; });
      co_await goro::yield();
      EXPECT(*ran);
    }
  });
}

TEST_CASE("as many goroutines as there are Ps run at once") {
  for (const int procs : {2, 16}) {
    test::run(without_preemption(procs), [procs]() -> goro::task<> {
      EXPECT_EQ(goro::procs(), procs);
      for (int round = 0; round < 200 / procs; ++round) {
        co_await meet_while_spinning(procs);
        if (round % 2 == 0) co_await goro::sleep(round * 10us);
      }
    });
  }
}

TEST_CASE("a goroutine woken by one that goes on computing is taken by a sleeping P") {
  test::run(without_preemption(2), []() -> goro::task<> {
    for (int round = 0; round < 200; ++round) {
      std::atomic<bool> ran = false;
      const goro::chan<> wake;
      goro::go([&ran, wake]() -> goro::task<> {
        EXPECT(!co_await wake.recv());
        ran = true;
      });
      co_await goro::sleep(round * 5us);
      wake.close();
      while (!ran) std::this_thread::yield();
    }
  });
}

TEST_CASE("a goroutine that a busy P took in and passed over is taken by a sleeping P") {
  test::run(without_preemption(2), []() -> goro::task<> {
    const auto nothing = []() -> goro::task<> { co_return; };
    for (int round = 0; round < 50; ++round) {
      std::atomic<bool> ran = false;
      const auto due = goro::clock::now() + 1ms;
      goro::after_func(1ms, [&] { ran = true; });
      while (goro::clock::now() < due + round * 1us) co_await nothing();
      while (!ran) std::this_thread::yield();
    }
    EXPECT_EQ(goro::procs(), 2);
  });
}

TEST_CASE("a ping-pong pair starves nothing") { check_fairness_beside(ping_pong); }

TEST_CASE("a crowd at one channel starves nothing") {
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    const goro::chan<int> values(128);
    goro::wait_group crowd;
    for (int count = 0; count < 1000; ++count) {
      crowd.go([&]() -> goro::task<> {
        for (bool open = true; open;) open = (co_await values.recv()).has_value();
      });
    }
    while (!stop) co_await values.send(1);
    values.close();
    co_await crowd.wait();
  });
}

TEST_CASE("a loop of yields starves nothing") {
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    while (!stop) co_await goro::yield();
  });
}

TEST_CASE("a loop of ready awaits starves nothing") {
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    const goro::chan<> closed;
    closed.close();
    while (!stop) (void)co_await closed.recv();
  });
}

TEST_CASE("a loop of calls starves nothing") {
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    const auto nothing = []() -> goro::task<> { co_return; };
    while (!stop) co_await nothing();
  });
}

TEST_CASE("a loop of timers that are always due starves nothing") {
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    while (!stop) co_await goro::sleep(1ns);
  });
}

TEST_CASE("a chain of goroutines that each start the next starves nothing") {
  struct link {
    const std::atomic<bool>& stop;
    goro::wait_group& chain;
    void operator()() const {
      if (!stop) chain.go(*this);
    }
  };
  check_fairness_beside([](const std::atomic<bool>& stop) -> goro::task<> {
    goro::wait_group chain;
    chain.go(link{stop, chain});
    co_await chain.wait();
  });
}

TEST_CASE("an endless tree of goroutines does not starve the backlog that it jumps") {
  struct branch {
    const std::atomic<int>& ahead;
    goro::wait_group& tree;
    void operator()() const {
      if (ahead == 0) return;
      tree.go(*this);
      tree.go([] {});
    }
  };
  test::run_on_1([]() -> goro::task<> {
    std::atomic<int> ahead = 100;
    goro::wait_group all;
    all.go(branch{ahead, all});
    for (int left = ahead; left > 0; --left) all.go([&] { --ahead; });
    co_await all.wait();
    EXPECT_EQ(ahead, 0);
  });
}

TEST_CASE("goroutines that are started together on an idle P begin in that order") {
  test::run_in_order([]() -> goro::task<> {
    for (const bool yields : {false, true}) {
      std::vector<int> order;
      goro::wait_group all;
      for (int index = 0; index < 100; ++index) all.go([&order, index] { order.push_back(index); });
      if (yields) co_await goro::yield();
      co_await all.wait();
      EXPECT(order.size() == 100 && std::ranges::is_sorted(order));
    }
  });
}

TEST_CASE("every goroutine runs once, through overflow and stealing") {
  test::run_on_1_2_16([]() -> goro::task<> {
    std::vector<int> runs(test::scaled(100'000));
    goro::wait_group flat;
    for (int& mine : runs) flat.go([&mine] { ++mine; });
    std::atomic<int> leaves = 0;
    co_await fan_out(4, leaves);
    co_await flat.wait();
    EXPECT_EQ(leaves, 10'000);
    EXPECT_EQ(std::ranges::count(runs, 1), runs.size());
  });
}

TEST_CASE("no wake-up from a plain thread is lost while the Ps fall asleep") {
  test::run_on_1_2_16([]() -> goro::task<> {
    constexpr int count = 2000;
    const goro::chan<int> numbers;
    const std::jthread sender([numbers] {
      for (int n = 0; n < count; ++n) {
        const auto until = goro::clock::now() + (n % 100) * 500ns;
        while (goro::clock::now() < until) {}
        numbers.blocking_send(n);
      }
    });
    for (int n = 0; n < count; ++n) EXPECT_EQ(co_await numbers.recv(), n);
  });
}

TEST_CASE("short sleeps are never early, and mostly far less than a millisecond late") {
  const goro::backend backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  test::run({.procs = 2, .backend = backend}, []() -> goro::task<> {
    for (const auto span : std::array{50us, 200us, 1000us}) {
      std::array<goro::clock::duration, 50> late{};
      for (auto& sample : late) {
        const auto start = goro::clock::now();
        co_await goro::sleep(span);
        sample = goro::clock::now() - start - span;
      }
      std::ranges::sort(late);
      EXPECT(late.front() >= 0ns);
      EXPECT(late[late.size() / 10] < 700us);
    }
  });
}

TEST_CASE("num_goroutines counts those that have started and not ended") {
  test::run_on_1_2_16([]() -> goro::task<> {
    EXPECT_EQ(goro::num_goroutines(), 1);
    const goro::chan<> gate;
    for (int n = 0; n < 100; ++n)
      goro::go([gate]() -> goro::task<> { (void)co_await gate.recv(); });
    EXPECT_EQ(goro::num_goroutines(), 101);
    gate.close();
    co_await test::until([] { return goro::num_goroutines() == 1; });
  });
}

TEST_CASE("set_procs adds Ps that run goroutines, and refuses a count out of range") {
  test::run(without_preemption(1), []() -> goro::task<> {
    for (const int procs : std::array{4, 2, 6}) {
      goro::set_procs(procs);
      EXPECT_EQ(goro::procs(), procs);
      co_await meet_while_spinning(procs);
    }
    EXPECT_THROWS(std::exception, "procs", goro::set_procs(-1));
    EXPECT_THROWS(std::exception, "procs", goro::set_procs(goro::max_procs + 1));
    EXPECT_EQ(goro::procs(), 6);
  });
}

TEST_CASE("set_procs loses no goroutine, timer or socket") {
  test::run({.procs = 8}, []() -> goro::task<> {
    std::atomic<int> finished = 0;
    for (int checker = 0; checker < 16; ++checker) {
      goro::go([&]() -> goro::task<> {
        co_await test::check_vitals();
        ++finished;
      });
    }
    for (int round = 0; finished < 16 || round < 100; ++round) {
      goro::set_procs(1 + round * 5 % 8);
      std::atomic<int> leaves = 0;
      co_await fan_out(2, leaves);
      EXPECT_EQ(leaves, 100);
    }
  });
}

TEST_CASE("a million parked goroutines take at most 256 bytes each, and give them back") {
  test::run({.procs = 2}, []() -> goro::task<> {
    constexpr long count = test::sanitized ? 20'000 : 1'000'000;
    const goro::chan<> gate;
    std::atomic<long> parked = 0;
    const long before = test::process::resident_bytes();
    for (long n = 0; n < count; ++n) {
      goro::go([&]() -> goro::task<> {
        parked.fetch_add(1, std::memory_order_relaxed);
        (void)co_await gate.recv();
      });
    }
    co_await test::until([&] { return parked == count; });
    EXPECT_EQ(goro::num_goroutines(), count + 1);
    const long used = test::process::resident_bytes() - before;
    gate.close();
    co_await test::until([] { return goro::num_goroutines() == 1; });
    if constexpr (!test::sanitized) {
      EXPECT_EQ(std::max(used / count, 256L), 256);
      co_await test::until([&] { return test::process::resident_bytes() - before < used / 8; });
    }
  });
}

TEST_CASE("an idle runtime makes no wake-ups") {
  const goro::backend backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  test::run({.procs = 16, .backend = backend}, []() -> goro::task<> {
    const goro::chan<> silent;
    const auto [near, far] = co_await test::connect();
    goro::go(test::echo, far);
    for (int n = 0; n < 500; ++n) {
      goro::go([]() -> goro::task<> { co_await goro::sleep(1h); });
      goro::go([silent]() -> goro::task<> {
        (void)co_await goro::select(silent.recv(), goro::sleep(1h));
      });
    }
    co_await test::check_quiet();
  });
}
