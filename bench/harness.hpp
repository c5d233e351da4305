// What the benchmark programs share: timing, checking and the command line.
#pragma once

#include <goro/goro.hpp>

#include <algorithm>
#include <charconv>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace bench {

using namespace std::chrono_literals;
using number = std::int64_t;  // Go's int

inline void check(number got, number want) {
  if (got != want)
    throw std::runtime_error(fmt::format("wrong result: {}, expected {}", got, want));
}

inline double nanoseconds_each(goro::clock::time_point start, number operations) {
  const std::chrono::duration<double, std::nano> elapsed = goro::clock::now() - start;
  return elapsed.count() / static_cast<double>(operations);
}

template <goro::task<> (*Work)(number)>
goro::task<double> timed(number n) {
  const auto start = goro::clock::now();
  co_await Work(n);
  co_return nanoseconds_each(start, n);
}

/// Runs `count` goroutines of `body` and waits for all of them.
template <class Body>
goro::task<> together(int count, Body body) {
  goro::wait_group group;
  for (int i = 0; i < count; ++i) group.go(body);
  co_await group.wait();
}

struct workload {
  std::string_view name;
  number size;
  std::string_view unit;
  goro::task<double> (*measure)(number size);
};

inline int parse_positive(std::string_view name, std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc{} && end == text.end() && value > 0) return value;
  throw std::invalid_argument(fmt::format("{} must be a positive number, not '{}'", name, text));
}

/// The body of `main`, for the arguments WORKLOAD PROCS [SIZE].
inline int run_one(std::span<const workload> workloads,
                   const std::vector<std::string_view>& args) try {
  constexpr int no_such_workload = 2;
  if (args.size() < 2 || args.size() > 3) {
    throw std::invalid_argument("usage: yardstick WORKLOAD PROCS [SIZE]");
  }
  const auto chosen = std::ranges::find(workloads, args[0], &workload::name);
  if (chosen == workloads.end()) {
    fmt::print(stderr, "unknown workload {}\n", args[0]);
    return no_such_workload;
  }
  const number size = args.size() == 3 ? parse_positive("SIZE", args[2]) : chosen->size;
  const double figure =
      goro::run({.procs = parse_positive("PROCS", args[1])}, chosen->measure, size);
  fmt::print("{} {:.1f} {}\n", chosen->name, figure, chosen->unit);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

}  // namespace bench
