// A sleeping goroutine holds no thread, so two loops take turns on one processor.
#include <goro/goro.hpp>

#include <string>

using namespace std::chrono_literals;

goro::task<> say(std::string word) {
  for (int i = 0; i < 3; ++i) {
    co_await goro::sleep(200ms);
    fmt::print("{}\n", word);
  }
}

goro::task<> app() {
  goro::go(say, "tick");
  co_await goro::sleep(100ms);
  co_await say("tock");  // A call, not a new goroutine.
}

int main() { goro::run({.procs = 1}, app); }

// Output:
// tick
// tock
// tick
// tock
// tick
// tock
