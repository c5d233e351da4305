// A goroutine's stack grows with each awaited call, up to `max_stack`. Past that, the call throws.
#include <goro/goro.hpp>

goro::task<int> depth(int calls) {
  if (calls == 0) co_return 0;
  co_return 1 + co_await depth(calls - 1);
}

goro::task<> app() {
  for (const int calls : {100'000, 2'000'000'000}) {
    try {
      const int reached = co_await depth(calls);
      fmt::print("returned from {} calls deep\n", reached);
    } catch (const goro::stack_overflow&) {
      fmt::print("{} calls overflow the stack\n", calls);
    }
  }
}

int main() { goro::run({.max_stack = 32 << 20}, app); }

// Output:
// returned from 100000 calls deep
// 2000000000 calls overflow the stack
