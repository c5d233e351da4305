// How evenly, and at what cost, goroutines that never await are made to share their Ps.
#include <goro/goro.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <set>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using seconds = std::chrono::duration<double>;

/// A fixed amount of arithmetic, in a loop that the compiler must keep.
[[gnu::noinline]] void compute(long steps) {
  for (unsigned long value = 1; steps > 0; --steps) {
    value = value * 6364136223846793005 + 1;
    asm volatile("" : "+r"(value));
  }
}

seconds time_of(auto work) {
  const auto start = goro::clock::now();
  work();
  return goro::clock::now() - start;
}

/// Endless loops beside a 1 ms ticker, for as long as `span`.
goro::task<> share(int hogs, seconds span) {
  struct alignas(64) counter {
    std::atomic<long> rounds = 0;
  };
  std::vector<counter> counters(static_cast<std::size_t>(hogs));
  std::atomic<bool> stop = false;
  goro::wait_group group;
  for (counter& mine : counters) {
    group.go([&] {
      for (; !stop; ++mine.rounds) compute(1000);
    });
  }

  const std::clock_t cpu_before = std::clock();
  const auto start = goro::clock::now();
  seconds longest_gap{};
  for (auto last = start; last - start < span;) {
    co_await goro::sleep(1ms);
    const auto before = std::exchange(last, goro::clock::now());
    longest_gap = std::max<seconds>(longest_gap, last - before);
  }
  const seconds cpu(static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC);
  const seconds elapsed = goro::clock::now() - start;
  stop = true;
  co_await group.wait();

  std::vector<double> rounds;
  double mean = 0;
  for (const counter& each : counters) {
    mean += rounds.emplace_back(each.rounds.load()) / hogs;
  }
  fmt::print(
      "{} hogs, procs {}: {:.2f} CPUs, shares {:.2f} to {:.2f} of even, longest gap {:.1f} ms\n",
      hogs, goro::procs(), cpu / elapsed, std::ranges::min(rounds) / mean,
      std::ranges::max(rounds) / mean, longest_gap / 1ms);
}

/// `count` computations of 20 ms, on plain threads and then as goroutines.
void compare_with_threads(int procs, int count) {
  constexpr long trial = 100'000'000;
  const auto steps = static_cast<long>(trial * (20ms / time_of([] { compute(trial); })));

  const seconds on_threads = time_of([&] {
    std::atomic<int> left = count;
    std::vector<std::jthread> threads(static_cast<std::size_t>(procs));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        while (left-- > 0) compute(steps);
      });
    }
  });

  std::vector<pid_t> ran_on(static_cast<std::size_t>(count));
  const auto start_all = [&]() -> goro::task<> {
    goro::wait_group group;
    for (pid_t& thread : ran_on) {
      group.go([&] {
        compute(steps);
        thread = gettid();
      });
    }
    co_await group.wait();
  };
  const seconds as_goroutines = time_of([&] { goro::run({.procs = procs}, start_all); });
  fmt::print("{} x 20 ms, procs {}: {:.2f} s against {:.2f} s on plain threads, using {} threads\n",
             count, procs, as_goroutines.count(), on_threads.count(),
             std::set(ran_on.begin(), ran_on.end()).size());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() != 3 || (args[0] != "share" && args[0] != "batch")) {
    throw std::invalid_argument(
        "usage: preemption share PROCS HOGS | preemption batch PROCS COUNT");
  }
  const int procs = goro::detail::parse_number<int>(args[1]).value_or(0);
  const int count = goro::detail::parse_number<int>(args[2]).value_or(0);
  if (procs < 1 || count < 1) throw std::invalid_argument("the two numbers must be positive");
  if (args[0] == "share") {
    goro::run({.procs = procs}, share, count, 5s);
  } else {
    compare_with_threads(procs, count);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
