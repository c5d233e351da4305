// As in Go, `run` ends when the main goroutine does. It does not wait for the others.
#include <goro/goro.hpp>

using namespace std::chrono_literals;

goro::task<> straggler() {
  co_await goro::sleep(1h);
  fmt::print("this is never printed\n");
}

void app() {  // A goroutine that never waits can be a plain function.
  goro::go(straggler);
  fmt::print("the main goroutine returns\n");
}

int main() {
  goro::run(app);
  fmt::print("and so does run\n");
}

// Output:
// the main goroutine returns
// and so does run
