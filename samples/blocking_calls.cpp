// A thousand goroutines on one processor each block for a second in a C function, all at once.
// Nothing marks the call: goro notices a blocked thread and moves the processor to another.
// Where you know that a call blocks, `co_await goro::blocking(fn)` saves it the noticing.
#include <goro/goro.hpp>

#include <poll.h>

#include <atomic>
#include <chrono>

goro::task<> app() {
  const auto start = goro::clock::now();
  std::atomic<int> returned = 0;
  goro::wait_group callers;
  for (int i = 0; i < 1000; ++i) {
    callers.go([&] {
      if (poll(nullptr, 0, 1000) == 0) ++returned;  // It would give -1 if a signal cut it short.
    });
  }
  co_await callers.wait();
  const std::chrono::duration<double> elapsed = goro::clock::now() - start;
  fmt::print("{} calls of one second each took {:.1f} s\n", returned.load(), elapsed.count());
}

int main() { goro::run({.procs = 1}, app); }

// Output:
// 1000 calls of one second each took <n> s
