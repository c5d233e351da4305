// Tests that replay: virtual time, and a schedule that a seed decides. See docs/testing.md.
#pragma once

#include <goro/testing/simulator.hpp>

namespace goro {

/// What `explore` throws. `what()` gives the seed, how to replay it, and what went wrong.
class GORO_SHARED failed_seed : public panic {
 public:
  failed_seed(std::uint64_t seed, std::exception_ptr cause, const std::string& trail)
      : panic(describe(seed, cause, trail)), seed_(seed), cause_(std::move(cause)) {}

  [[nodiscard]] std::uint64_t seed() const noexcept { return seed_; }

  /// What `simulate` throws with that seed, or the error of the `result` that it gives.
  [[nodiscard]] std::exception_ptr cause() const noexcept { return cause_; }

 private:
  static std::string describe(std::uint64_t seed, const std::exception_ptr& cause,
                              const std::string& trail) {
    std::string text;
    detail::append(text,
                   "goro: seed %" PRIu64 " fails: replay it with goro::simulate(%" PRIu64
                   ", fn)\n%s\n%s",
                   seed, seed, detail::message_of(cause).c_str(), trail.c_str());
    return text;
  }

  std::uint64_t seed_;
  std::exception_ptr cause_;
};

namespace detail {

template <class Fn, class... Args>
auto run_simulated(simulator& world, Fn&& fn, Args&&... args) {
  using T = goroutine_gives<Fn, Args...>;
  call_of<T> outcome;
  start_goroutine<simulator::sink<T>>(world.host(), simulator::sink<T>{&world, &outcome},
                                      std::forward<Fn>(fn), std::forward<Args>(args)...);
  world.run();
  if (!std::is_void_v<T> && !outcome.value) throw cancelled();
  return outcome.take();
}

}  // namespace detail

/// As `run`, on the calling thread. The seed decides which goroutine goes on at each await and
/// which ready case a `select` takes, and time passes only while all goroutines wait.
///
/// It throws `deadlock` if `fn` cannot end, `leak` if goroutines outlive it, and `panic` for what
/// would abort a real runtime. Real I/O is refused, and a `blocking` call is made in place.
template <class Fn, class... Args>
auto simulate(const simulation& setup, Fn&& fn, Args&&... args) {
  if constexpr (detail::check_startable<Fn, Args...>()) {
    detail::simulator world(setup);
    return detail::run_simulated(world, std::forward<Fn>(fn), std::forward<Args>(args)...);
  } else {
    return 0;
  }
}

template <class Fn, class... Args>
auto simulate(std::uint64_t seed, Fn&& fn, Args&&... args) {
  return goro::simulate(simulation{.seed = seed}, std::forward<Fn>(fn),
                        std::forward<Args>(args)...);
}

/// Simulates a fresh copy of `fn(args...)` with each of `runs` seeds, counting up from
/// `setup.seed`. It throws `failed_seed` for the first that throws or gives a failed `result`.
template <class Fn, class... Args>
void explore(simulation setup, std::integral auto runs, Fn&& fn, Args&&... args) {
  if (runs <= 0) detail::throw_panic("goro: explore needs at least 1 run");
  if constexpr (detail::check_startable<Fn, Args...>()) {
    for (; runs > 0; --runs, ++setup.seed) {
      detail::simulator world(setup);
      try {
        if constexpr (detail::is_result<detail::goroutine_gives<Fn, Args...>>) {
          (void)detail::run_simulated(world, fn, args...).value();
        } else {
          (void)detail::run_simulated(world, fn, args...);
        }
      } catch (...) {
        throw failed_seed(setup.seed, std::current_exception(), world.trail());
      }
    }
  }
}

template <class Fn, class... Args>
void explore(std::integral auto runs, Fn&& fn, Args&&... args) {
  goro::explore(simulation{}, runs, std::forward<Fn>(fn), std::forward<Args>(args)...);
}

}  // namespace goro
