// Included ahead of a sample server's unchanged source, this disturbs its runtime for as long as it
// serves: with hogs, blocked threads and `set_procs`.
#pragma once

#include <goro/goro.hpp>

#include <random>
#include <thread>

namespace soak {

using namespace std::chrono_literals;

inline constexpr int most_procs = 4;

inline void hog() {
  for (const auto end = goro::clock::now() + 30ms; goro::clock::now() < end;) {}
}

inline void block() { std::this_thread::sleep_for(20ms); }

inline goro::task<> disturb(const goro::context& serving, long& rounds) {
  std::minstd_rand random(std::random_device{}());
  goro::wait_group unruly;
  for (; !serving.err(); ++rounds) {
    if (rounds % 4 == 0) unruly.go(block);
    if (rounds % 64 == 0) {
      goro::set_procs(1);
      for (int hogs = 0; hogs < 3; ++hogs) unruly.go(hog);
    }
    co_await goro::sleep(std::chrono::microseconds(random() % 20'000));
    goro::set_procs(1 + static_cast<int>(random() % most_procs));
    co_await goro::sleep(40ms);
  }
  co_await unruly.wait();
}

/// soak.py reads what this prints.
inline goro::task<> beside_unrest(goro::task<> server) {
  goro::set_procs(most_procs);  // From here on, no P has descriptors left to open.
  fmt::print(stderr, "unrest begins\n");
  const goro::cancel_context serving = goro::context().with_cancel();
  long rounds = 0;
  goro::wait_group unrest;
  unrest.go(disturb, std::cref(serving), std::ref(rounds));
  co_await std::move(server);
  serving.cancel();
  co_await unrest.wait();

  for (int tries = 0; tries < 500 && goro::num_goroutines() > 1; ++tries) {
    co_await goro::sleep(10ms);
  }
  const goro::statistics figures = goro::stats();
  fmt::print(stderr, "unrest ends: {} resizes, {} preemptions, {} hand-offs, {} goroutines left\n",
             rounds, figures.preemptions, figures.hand_offs, figures.goroutines - 1);
}

}  // namespace soak

namespace goro {

/// A better match than the library's own for the call that a server makes.
template <class Fn>
  requires std::same_as<std::invoke_result_t<Fn&>, task<>>
void run(Fn&& serve) {
  run(options{}, [&] { return soak::beside_unrest(std::forward<Fn>(serve)()); });
}

}  // namespace goro
