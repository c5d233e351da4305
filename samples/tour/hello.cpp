// `goro::go` starts a function as a goroutine, and a channel brings its answer back.
#include <goro/goro.hpp>

#include <string>

goro::task<> greet(std::string name, goro::send_chan<std::string> out) {
  co_await out.send("Hello, " + name + "!");
}

goro::task<> app() {
  goro::chan<std::string> greetings;
  goro::go(greet, "World", greetings);
  goro::go(greet, "goroutines", greetings);
  for (int i = 0; i < 2; ++i) {
    auto greeting = co_await greetings.recv();
    fmt::print("{}\n", greeting.value());
  }
}

int main() { goro::run(app); }

// Output, in any order:
// Hello, World!
// Hello, goroutines!
