// Workers run until their context's deadline passes.
#include <goro/goro.hpp>

using namespace std::chrono_literals;

goro::task<> worker(goro::context ctx, int id) {
  int rounds = 0;
  while (!ctx.err()) {
    ++rounds;
    co_await goro::select(ctx.done(), goro::sleep(30ms));
  }
  const bool timed_out = ctx.err() == std::errc::timed_out;
  fmt::print("worker {} {} after {} rounds\n", id, timed_out ? "timed out" : "was cancelled",
             rounds);
}

goro::task<> app() {
  auto ctx = goro::context().with_timeout(200ms);
  goro::wait_group workers;
  for (int id = 1; id <= 3; ++id) workers.go(worker, ctx, id);
  co_await workers.wait();
}

int main() { goro::run(app); }

// Output, in any order:
// worker 1 timed out after <n> rounds
// worker 2 timed out after <n> rounds
// worker 3 timed out after <n> rounds
