// A `wait_group` starts a goroutine for each job and waits for them all.
#include <goro/goro.hpp>

#include <string>

using namespace std::chrono_literals;

goro::task<> perform(std::string job) {
  co_await goro::sleep(50ms);
  fmt::print("{}: done\n", job);
}

goro::task<> app() {
  goro::wait_group jobs;
  for (const char* job : {"compile", "lint", "package"}) jobs.go(perform, job);
  co_await jobs.wait();
}

int main() { goro::run(app); }

// Output, in any order:
// compile: done
// lint: done
// package: done
