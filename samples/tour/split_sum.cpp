// Two goroutines sum half of the numbers each, and send their totals down one channel.
#include <goro/goro.hpp>

#include <fmt/ranges.h>

#include <numeric>
#include <span>
#include <vector>

goro::task<> sum_into(goro::send_chan<int> out, std::span<const int> numbers) {
  co_await out.send(std::accumulate(numbers.begin(), numbers.end(), 0));
}

goro::task<int> sum(std::span<const int> numbers) {
  goro::chan<int> totals;
  goro::go(sum_into, totals, numbers.first(numbers.size() / 2));
  goro::go(sum_into, totals, numbers.subspan(numbers.size() / 2));
  auto first = co_await totals.recv();
  auto second = co_await totals.recv();
  co_return first.value() + second.value();
}

goro::task<> app() {
  const std::vector<std::vector<int>> lists{{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {100}, {}};
  for (const auto& numbers : lists) {
    const int total = co_await sum(numbers);
    fmt::print("{} sums to {}\n", numbers, total);
  }
}

int main() { goro::run(app); }

// Output:
// [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] sums to 55
// [100] sums to 100
// [] sums to 0
