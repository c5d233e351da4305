// Values that keep account of themselves, and ways to put goroutines in a known state.
#pragma once

#include "../support.hpp"

#include <memory>
#include <numeric>

namespace test {

/// Whether each of `count` numbered items turned up exactly once.
class ledger {
 public:
  explicit ledger(int count) : seen_(static_cast<std::size_t>(count)) {}

  void mark(int item) {
    seen_.at(static_cast<std::size_t>(item)).fetch_add(1, std::memory_order_relaxed);
  }
  [[nodiscard]] std::ptrdiff_t lost_or_doubled() const {
    return std::ranges::count_if(seen_, [](const auto& times) { return times != 1; });
  }

 private:
  std::vector<std::atomic<int>> seen_;
};

/// Counts its live copies, moved-from ones included, so a second destructor call shows.
class tracked {
 public:
  explicit tracked(std::atomic<int>& live) noexcept : live_(&live) { ++*live_; }
  tracked(const tracked& other) noexcept : tracked(*other.live_) {}
  tracked& operator=(const tracked&) = delete;
  ~tracked() { --*live_; }

 private:
  std::atomic<int>* live_;
};

/// 0, 1, ... `count` - 1.
inline std::vector<int> numbers(int count) {
  std::vector<int> all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Under `run_in_order`, lets the other runnable goroutines go on until they wait.
inline goro::task<> settle() {
  co_await goro::sleep(200us);
  for (int turn = 0; turn < 8; ++turn) co_await goro::yield();
}

/// Starts `fn(0)` to `fn(count - 1)`, each after the one before it has settled.
template <class Fn>
goro::task<> line_up(goro::wait_group& started, int count, Fn fn) {
  for (int i = 0; i < count; ++i) {
    started.go(fn, i);
    co_await settle();
  }
}

/// Runs `fn(0)` to `fn(count - 1)` as goroutines, and waits for them.
template <class Fn>
goro::task<> in_parallel(int count, Fn fn) {
  goro::wait_group all;
  for (int i = 0; i < count; ++i) all.go(fn, i);
  co_await all.wait();
}

/// A wait that only cancellation ends.
}  // namespace test
