// `goexit` ends a goroutine from any depth. Its defers and destructors run, innermost first.
#include <goro/goro.hpp>

goro::task<> inner() {
  goro::defer note{[] { fmt::print("inner defer\n"); }};
  co_await goro::goexit();
  fmt::print("this is never printed\n");
}

goro::task<> outer() {
  goro::defer note{[] { fmt::print("outer defer\n"); }};
  co_await inner();
  fmt::print("nor is this\n");
}

goro::task<> app() {
  goro::wait_group group;
  group.go(outer);
  co_await group.wait();
  fmt::print("main carries on\n");
}

int main() { goro::run(app); }

// Output:
// inner defer
// outer defer
// main carries on
