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

/// The longest that a 1 ms sleep takes, of those made until `done()`.
template <class Done>
goro::task<seconds> longest_gap_until(Done done) {
  seconds longest{};
  while (!done()) {
    const auto start = goro::clock::now();
    co_await goro::sleep(1ms);
    longest = std::max<seconds>(longest, goro::clock::now() - start);
  }
  co_return longest;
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

  const seconds gap_at_start = co_await longest_gap_until([&] {
    return std::ranges::all_of(counters, [](const counter& each) { return each.rounds > 0; });
  });
  for (counter& each : counters) each.rounds = 0;
  const std::clock_t cpu_before = std::clock();
  const auto start = goro::clock::now();
  const seconds gap = co_await longest_gap_until([&] { return goro::clock::now() - start > span; });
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
      "{} hogs, procs {}: {:.2f} CPUs, shares {:.2f} to {:.2f} of even, "
      "longest 1 ms sleep {:.1f} ms ({:.1f} ms as they start)\n",
      hogs, goro::procs(), cpu / elapsed, std::ranges::min(rounds) / mean,
      std::ranges::max(rounds) / mean, gap / 1ms, gap_at_start / 1ms);
}

/// About 20 ms of work.
constexpr long batch_steps = 21'500'000;

void report_batch(int procs, int count, seconds elapsed, std::size_t threads) {
  fmt::print("{} computations, procs {}: {:.2f} s, or {:.1f} ms each, on {} threads\n", count,
             procs, elapsed.count(), elapsed * procs / count / 1ms, threads);
}

void batch_on_threads(int procs, int count) {
  std::atomic<int> left = count;
  const auto start = goro::clock::now();
  std::vector<std::thread> threads;
  for (int thread = 0; thread < procs; ++thread) {
    threads.emplace_back([&] {
      while (left-- > 0) compute(batch_steps);
    });
  }
  for (std::thread& thread : threads) thread.join();
  report_batch(procs, count, goro::clock::now() - start, threads.size());
}

goro::task<> batch(int count) {
  std::vector<pid_t> ran_on(static_cast<std::size_t>(count));
  const auto start = goro::clock::now();
  goro::wait_group group;
  for (pid_t& thread : ran_on) {
    group.go([&] {
      compute(batch_steps);
      thread = gettid();
    });
  }
  co_await group.wait();
  const seconds elapsed = goro::clock::now() - start;
  report_batch(goro::procs(), count, elapsed, std::set(ran_on.begin(), ran_on.end()).size());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  constexpr const char* usage = "usage: preemption share|batch|threads PROCS COUNT";
  if (args.size() != 3) throw std::invalid_argument(usage);
  const int procs = goro::detail::parse_number<int>(args[1]).value_or(0);
  const int count = goro::detail::parse_number<int>(args[2]).value_or(0);
  if (procs < 1 || count < 1) throw std::invalid_argument("PROCS and COUNT must be positive");
  if (args[0] == "share") {
    goro::run({.procs = procs}, share, count, 5s);
  } else if (args[0] == "batch") {
    goro::run({.procs = procs}, batch, count);
  } else if (args[0] == "threads") {
    batch_on_threads(procs, count);
  } else {
    throw std::invalid_argument(usage);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
