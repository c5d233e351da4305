// `num_goroutines` counts those that have started and not yet ended, the main one included.
#include <goro/goro.hpp>

goro::task<> app() {
  fmt::print("{}\n", goro::num_goroutines());

  goro::chan<> gate;
  goro::wait_group waiters;
  for (int i = 0; i < 100; ++i) {
    waiters.go([gate]() -> goro::task<> { co_await gate.recv(); });
  }
  fmt::print("{}\n", goro::num_goroutines());

  gate.close();  // Closing a channel wakes every receiver.
  co_await waiters.wait();
  fmt::print("{}\n", goro::num_goroutines());
}

int main() { goro::run({.procs = 1}, app); }

// Output:
// 1
// 101
// 1
