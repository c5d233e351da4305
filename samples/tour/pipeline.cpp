// A pipeline that fans out to four workers and back in. Each stage closes the channel it feeds.
#include <goro/goro.hpp>

goro::task<> generate(int count, goro::send_chan<int> out) {
  for (int n = 1; n <= count; ++n) co_await out.send(n);
  out.close();
}

goro::task<> cube(goro::recv_chan<int> in, goro::send_chan<int> out) {
  while (auto n = co_await in.recv()) co_await out.send(*n * *n * *n);
}

goro::task<> fan_out(int width, goro::recv_chan<int> in, goro::send_chan<int> out) {
  goro::wait_group workers;
  for (int i = 0; i < width; ++i) workers.go(cube, in, out);
  co_await workers.wait();
  out.close();
}

goro::task<> app() {
  goro::chan<int> numbers;
  goro::chan<int> cubes(16);
  goro::go(generate, 100, numbers);
  goro::go(fan_out, 4, numbers, cubes);

  int total = 0;
  while (auto n = co_await cubes.recv()) total += *n;
  fmt::print("the first 100 cubes sum to {}\n", total);
}

int main() { goro::run(app); }

// Output:
// the first 100 cubes sum to 25502500
