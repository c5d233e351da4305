// `yield` lets the other runnable goroutines go first.
#include <goro/goro.hpp>

using namespace std::chrono_literals;

goro::task<> count(char name) {
  for (int i = 1; i <= 3; ++i) {
    fmt::print("{} {}\n", name, i);
    co_await goro::yield();
  }
}

goro::task<> app() {
  auto other = goro::spawn(count, 'b');
  co_await count('a');
  co_await other;
}

// With one processor and a long time slice, nothing but `yield` decides whose turn it is.
int main() { goro::run({.procs = 1, .time_slice = 10s}, app); }

// Output:
// a 1
// b 1
// a 2
// b 2
// a 3
// b 3
