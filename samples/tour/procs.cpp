// `procs()` goroutines can compute at once: by default, one for each CPU. GORO_PROCS changes it.
#include <goro/goro.hpp>

#include <atomic>

bool is_prime(int n) {
  for (int divisor = 2; divisor * divisor <= n; ++divisor) {
    if (n % divisor == 0) return false;
  }
  return true;
}

goro::task<> app() {
  fmt::print("{} CPUs, {} processors\n", goro::num_cpus(), goro::procs());

  const int shares = goro::num_cpus();
  std::atomic<int> primes = 0;
  goro::wait_group workers;
  for (int share = 0; share < shares; ++share) {
    workers.go([share, shares, &primes] {
      for (int n = 2 + share; n < 1'000'000; n += shares) {
        if (is_prime(n)) ++primes;
      }
    });
  }
  co_await workers.wait();
  fmt::print("{} primes below a million\n", primes.load());
}

int main() { goro::run(app); }

// Output:
// <n> CPUs, <n> processors
// 78498 primes below a million
