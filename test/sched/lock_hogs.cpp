// Hogs that are often paused while they hold a lock, the program's or the C library's. This is a
// program of its own so that it can be linked statically, where goro cannot tell libc's code from
// the program's. It fails by its alarm if it hangs.
#include <goro/goro.hpp>

#include <malloc.h>

#include <cstdio>
#include <mutex>

namespace {

using namespace std::chrono_literals;

std::mutex shared_mutex;
std::FILE* const sink = std::fopen("/dev/null", "w");

void hold_mutex() {
  const std::lock_guard lock(shared_mutex);
  for (std::atomic<int> step = 0; step < 1000;) ++step;
}

void allocate() {
  void* volatile block = std::malloc(5000);  // Too large for the thread's own cache.
  std::free(block);
}

void print() { (void)std::fprintf(sink, "%f %s\n", 1e100, "printed"); }

void throw_and_catch() {
  try {
    throw std::runtime_error("thrown");
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): only the throw matters
  }
}

/// Takes the same lock as the hogs, and has the runtime allocate and start threads among them.
goro::task<bool> works_beside(void (*step)()) {
  std::atomic<bool> stop = false;
  goro::wait_group hogs;
  for (int hog = 0; hog < 2 * goro::procs() + 1; ++hog) {
    hogs.go([&] {
      while (!stop) step();
    });
  }
  const std::string text(5000, 'x');
  const goro::chan<std::string> texts(goro::unbounded);
  bool intact = true;
  for (int round = 0; round < 10; ++round) {
    co_await goro::sleep(3ms);
    step();
    co_await texts.send(text);
    const auto received = co_await texts.recv();
    intact = intact && received == text;
  }
  co_await goro::blocking(step);
  stop = true;
  co_await hogs.wait();
  co_return intact;
}

}  // namespace

int main() {
  alarm(120);
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): now all threads share malloc's lock
  for (const int procs : {1, 2}) {
    for (const auto step : {hold_mutex, allocate, print, throw_and_catch}) {
      if (!goro::run({.procs = procs}, works_beside, step)) return 1;
    }
  }
}
