// A computation that never ends and never awaits shares one processor with a ticker.
#include <goro/goro.hpp>

#include <atomic>
#include <cstdint>

using namespace std::chrono_literals;

// Not a local: the goroutine that writes it is still running when `app` returns.
std::atomic<std::uint64_t> steps = 0;

void count_for_ever() {
  for (;;) steps.fetch_add(1, std::memory_order_relaxed);
}

goro::task<> app() {
  goro::go(count_for_ever);
  goro::ticker ticker(100ms);
  for (int tick = 1; tick <= 3; ++tick) {
    co_await ticker.tick();
    fmt::print("tick {}: the endless loop is at step {}\n", tick, steps.load());
  }
}

int main() { goro::run({.procs = 1}, app); }

// Output:
// tick 1: the endless loop is at step <n>
// tick 2: the endless loop is at step <n>
// tick 3: the endless loop is at step <n>
