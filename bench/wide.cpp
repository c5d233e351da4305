// Workloads beyond the yardstick, for the parts of the API that it leaves out. go/wide.go has
// twins.
#include "harness.hpp"

#include <array>
#include <atomic>
#include <ranges>
#include <string>
#include <thread>

namespace {

using namespace bench;

/// Sends `n` values from `producers` goroutines to `consumers`, which weigh them.
template <class Make, class Weigh>
goro::task<> stream(number n, int producers, int consumers, Make make, Weigh weigh) {
  const goro::chan<decltype(make())> values(128);
  goro::go([=]() -> goro::task<> {
    co_await together(producers, [&]() -> goro::task<> {
      for (number i = 0; i < n / producers; ++i) co_await values.send(make());
    });
    values.close();
  });
  std::atomic<number> total = 0;
  co_await together(consumers, [&]() -> goro::task<> {
    number sum = 0;
    while (const auto value = co_await values.recv()) sum += weigh(*value);
    total += sum;
  });
  check(total, n / producers * producers * weigh(make()));
}

goro::task<> strings(number n) {
  return stream(
      n, 1, 1, [] { return std::string(40, 'x'); },
      [](const std::string& text) { return std::ssize(text); });
}

goro::task<> kilobytes(number n) {
  using block = std::array<number, 128>;
  return stream(n, 1, 1, [] { return block{1}; }, [](const block& b) { return b[0]; });
}

template <int Producers, int Consumers>
goro::task<> fan(number n) {
  return stream(n, Producers, Consumers, [] { return number{1}; }, std::identity());
}

/// One producer feeds `Cases` channels in turn, and one select drains them.
template <std::size_t Cases>
goro::task<> select_among(number n) {
  std::vector<goro::chan<number>> channels;
  std::vector<goro::recv_case<number>> cases;
  for (std::size_t i = 0; i < Cases; ++i) cases.push_back(channels.emplace_back(8).recv());
  goro::go([channels, n]() -> goro::task<> {
    for (number i = 0; i < n; ++i) co_await channels[static_cast<std::size_t>(i) % Cases].send(1);
  });
  number sum = 0;
  for (number i = 0; i < n; ++i) {
    const auto winner = co_await goro::select(cases);
    sum += winner.value.value();
  }
  check(sum, n);
}

/// Parks `n` goroutines in `wait(i)`, and times from `release()` until all have ended.
template <class Wait, class Release>
goro::task<double> time_release(number n, Wait wait, Release release) {
  goro::wait_group started, ended;
  started.add(n);
  for (number i = 0; i < n; ++i) {
    ended.go([&, i]() -> goro::task<> {
      started.done();
      co_await wait(i);
    });
  }
  co_await started.wait();
  const auto start = goro::clock::now();
  release();
  co_await ended.wait();
  co_return nanoseconds_each(start, n);
}

goro::task<double> close_many(number n) {
  const goro::chan<> gate;
  co_return co_await time_release(n, [&](number) { return gate.recv(); }, [&] { gate.close(); });
}

/// A tree with ten children to a node, and a goroutine waiting on each context.
goro::task<double> cancel_tree(number n) {
  std::vector<goro::cancel_context> tree{goro::context().with_cancel()};
  while (std::ssize(tree) < n) tree.push_back(tree[(tree.size() - 1) / 10].with_cancel());
  co_return co_await time_release(
      n, [&](number i) { return tree[static_cast<std::size_t>(i)].done(); },
      [&] { tree[0].cancel(); });
}

goro::task<> sift(goro::recv_chan<number> in, goro::send_chan<number> out, number prime) {
  while (const auto value = co_await in.recv()) {
    if (*value % prime != 0) co_await out.send(*value);
  }
  out.close();
}

/// The primes below `n`, through a chain of one goroutine for each.
goro::task<> sieve(number n) {
  goro::chan<number> last;
  goro::go([first = last, n]() -> goro::task<> {
    for (number i = 2; i < n; ++i) co_await first.send(i);
    first.close();
  });
  number largest = 0;
  while (const auto prime = co_await last.recv()) {
    largest = *prime;
    const goro::chan<number> next;
    goro::go(sift, std::exchange(last, next), next, largest);
  }
  for (number divisor = 2; divisor < largest; ++divisor) check(largest % divisor != 0, 1);
}

void compute_for(std::chrono::microseconds span) {
  for (const auto until = goro::clock::now() + span; goro::clock::now() < until;) {}
}

/// Four stages, joined by channels of 16, each of which computes for a while on every item.
template <int Microseconds>
goro::task<> pipeline(number n) {
  goro::chan<number> last(16);
  goro::go([first = last, n]() -> goro::task<> {
    for (number i = 0; i < n; ++i) co_await first.send(0);
    first.close();
  });
  for (int stage = 0; stage < 4; ++stage) {
    const goro::chan<number> next(16);
    goro::go([in = std::exchange(last, next), next]() -> goro::task<> {
      while (const auto value = co_await in.recv()) {
        compute_for(std::chrono::microseconds(Microseconds));
        co_await next.send(*value + 1);
      }
      next.close();
    });
  }
  number sum = 0;
  while (const auto value = co_await last.recv()) sum += *value;
  check(sum, 4 * n);
}

/// One write to nine reads.
goro::task<> rw_mutex(number n) {
  goro::rw_mutex lock;
  number writes = 0;
  co_await together(100, [&]() -> goro::task<> {
    for (number i = 0; i < n / 100; ++i) {
      if (i % 10 == 0) {
        const auto guard = co_await lock.lock();
        ++writes;
      } else {
        const auto guard = co_await lock.lock_shared();
        check(writes > 0, 1);
      }
    }
  });
  check(writes, (n / 100 + 9) / 10 * 100);
}

/// A hundred goroutines share eight permits, and yield while they hold one.
goro::task<> semaphore(number n) {
  goro::semaphore permits(8);
  co_await together(100, [&]() -> goro::task<> {
    for (number i = 0; i < n / 100; ++i) {
      const auto guard = co_await permits.hold();
      co_await goro::yield();
    }
  });
  check(permits.try_acquire(8), 1);
}

/// Two goroutines take turns.
goro::task<> cond(number n) {
  goro::mutex lock;
  goro::cond changed;
  number turn = 0, players = 0;
  co_await together(2, [&]() -> goro::task<> {
    auto guard = co_await lock.lock();
    const number me = players++;
    for (number i = 0; i < n / 2; ++i) {
      while (turn % 2 != me) co_await changed.wait(guard);
      ++turn;
      changed.notify_one();
    }
  });
  check(turn, n / 2 * 2);
}

[[gnu::noinline]] goro::task<number> successor(number value) { co_return value + 1; }

goro::task<> call(number n) {
  number value = 0;
  while (value < n) value = co_await successor(value);
  check(value, n);
}

goro::task<number> descend(number depth) {
  if (depth == 0) co_return 0;
  const number below = co_await descend(depth - 1);
  co_return below + 1;
}

goro::task<> deep(number n) {
  const number depth = co_await descend(n);
  check(depth, n);
}

/// Groups of ten children that can fail.
goro::task<> scope(number n) {
  std::atomic<number> ran = 0;
  for (number i = 0; i < n / 10; ++i) {
    const auto outcome = co_await goro::scope([&](goro::group& children) {
      for (int child = 0; child < 10; ++child) children.go([&] { ++ran; });
    });
    outcome.value();
  }
  check(ran, n / 10 * 10);
}

goro::task<> for_each(number n) {
  std::vector<char> ran(static_cast<std::size_t>(n));
  const auto outcome = co_await goro::for_each(ran, 16, [](char& flag) { flag = 1; });
  outcome.value();
  check(std::ranges::count(ran, 1), n);
}

/// Sets `n` timers at scattered times, and then stops them.
goro::task<> timers(number n) {
  std::vector<goro::func_timer> live;
  live.reserve(static_cast<std::size_t>(n));
  for (number i = 0; i < n; ++i) {
    live.push_back(goro::after_func(1h + std::chrono::microseconds(i * 7919 % n), [] {}));
  }
  check(std::ranges::count_if(live, &goro::func_timer::stop), n);
  co_return;
}

/// A plain thread asks, and a goroutine answers.
goro::task<> bridge(number n) {
  const goro::chan<number> ask, answer;
  const std::jthread client([&] {
    for (number i = 0; i < n; ++i) {
      ask.blocking_send(i);
      check(answer.blocking_recv().value(), i + 1);
    }
    ask.close();
  });
  while (const auto value = co_await ask.recv()) co_await answer.send(*value + 1);
}

goro::task<> blocking(number n) {
  co_await together(10, [&]() -> goro::task<> {
    for (number i = 0; i < n / 10; ++i) {
      const number echoed = co_await goro::blocking([i] { return i; });
      check(echoed, i);
    }
  });
}

constexpr auto workloads = std::to_array<workload>({
    {"strings", 1'000'000, "ns/op", timed<strings>},
    {"kilobytes", 500'000, "ns/op", timed<kilobytes>},
    {"fanout", 1'000'000, "ns/op", timed<fan<1, 1000>>},
    {"fanin", 1'000'000, "ns/op", timed<fan<1000, 1>>},
    {"select2", 1'000'000, "ns/op", timed<select_among<2>>},
    {"select16", 200'000, "ns/op", timed<select_among<16>>},
    {"select1000", 2000, "ns/op", timed<select_among<1000>>},
    {"close", 100'000, "ns/op", close_many},
    {"canceltree", 100'000, "ns/op", cancel_tree},
    {"sieve", 10'000, "ns/op", timed<sieve>},
    {"pipeline1", 30'000, "ns/op", timed<pipeline<1>>},
    {"pipeline10", 3000, "ns/op", timed<pipeline<10>>},
    {"pipeline100", 300, "ns/op", timed<pipeline<100>>},
    {"rwmutex", 2'000'000, "ns/op", timed<rw_mutex>},
    {"semaphore", 500'000, "ns/op", timed<semaphore>},
    {"cond", 500'000, "ns/op", timed<cond>},
    {"call", 10'000'000, "ns/op", timed<call>},
    {"deep", 1'000'000, "ns/op", timed<deep>},
    {"scope", 500'000, "ns/op", timed<scope>},
    {"foreach", 500'000, "ns/op", timed<for_each>},
    {"timers", 1'000'000, "ns/op", timed<timers>},
    {"bridge", 10'000, "ns/op", timed<bridge>},
    {"blocking", 20'000, "ns/op", timed<blocking>},
});

}  // namespace

int main(int argc, char** argv) { return run_one(workloads, {argv + 1, argv + argc}); }
