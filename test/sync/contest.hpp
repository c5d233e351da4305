// Races one kind of wait against cancel, deadline and close.
//
// In each round three goroutines wait, and one unit of what they want is supplied. Two of them are
// limited, and one that gets the unit has it replaced. The third is patient, so a unit or a wake-up
// that is lost leaves it waiting for ever. Then the kind's audit accounts for everything.
#pragma once

#include "fixtures.hpp"

namespace test {

using goro::task;

inline constexpr int waiters = 3;

/// A kind adds `wait(waiter)`, and `close()` if it has one.
struct kind {
  static constexpr int rounds = 96;
  static task<> open() { co_return; }
  static task<> supply() { co_return; }
  static void ended(int /*waiter*/, const auto& /*outcome*/) {}

  task<> audit(int succeeded) const {
    EXPECT_EQ(effects, succeeded);
    co_return;
  }
  auto count_effect() {
    return [this] { ++effects; };
  }
  bool is_first_supply() { return supplies++ == 0; }

  std::atomic<int> effects = 0, supplies = 0;
};

template <class Wait>
task<goro::detail::await_result<Wait>> in_task(Wait wait) {
  co_return co_await std::move(wait);
}

/// From nothing to a few timer ticks, so that each side of a race is sometimes first.
inline task<> dawdle(std::uint64_t& dice) {
  dice = dice * 6364136223846793005U + 1442695040888963407U;
  const auto roll = static_cast<int>(dice >> 57U);
  if (roll >= 64) co_await goro::sleep((roll - 64) * 2us);
  for (int turn = 0; turn < roll % 3; ++turn) co_await goro::yield();
}

/// A kind with its type erased, so that the race is compiled once.
struct contest {
  virtual ~contest() = default;
  virtual task<> open() = 0;
  virtual task<std::error_code> wait(int waiter, goro::context limit, bool bare) = 0;
  virtual task<> supply() = 0;
  virtual bool close() = 0;
  virtual task<> audit(int succeeded) = 0;
};

template <class Kind>
struct contest_of final : contest {
  task<> open() override { return it.open(); }
  task<> supply() override { return it.supply(); }
  task<> audit(int succeeded) override { return it.audit(succeeded); }

  task<std::error_code> wait(int waiter, goro::context limit, bool bare) override {
    if (bare) co_return note(waiter, co_await goro::with(limit, it.wait(waiter)));
    co_return note(waiter, co_await goro::with(limit, in_task(it.wait(waiter))));
  }
  std::error_code note(int waiter, const auto& outcome) {
    it.ended(waiter, outcome);
    return outcome.error();
  }
  bool close() override {
    if constexpr (requires { it.close(); }) it.close();
    return requires { it.close(); };
  }

  Kind it;
};

inline task<> supply_until(goro::context over, contest& game) {
  try {
    (void)co_await goro::with(over, game.supply());
  } catch (const goro::closed_channel&) {  // NOLINT(bugprone-empty-catch): the close came first
  }
}

inline bool is_explained(std::error_code error, const goro::context& own, bool cancels,
                         bool expires, bool closes) {
  if (error == std::errc::timed_out) return expires && own.err();
  if (error == std::errc::operation_canceled) return (cancels || closes) && own.err();
  return !error || (closes && error == goro::errc::closed);
}

/// Gives how many of the limited waits were cut short.
inline task<int> play(contest& game, int round) {
  const bool cancels = round % 4 == 0 || round % 4 == 3, expires = round % 2 == 1,
             closes = round % 4 >= 2;
  co_await game.open();
  const auto limit = goro::context().with_timeout(expires ? round * 37 % 200 * 1us : 1h);
  const auto over = goro::context().with_cancel();
  goro::wait_group suppliers;
  std::atomic<int> succeeded = 0, cut_short = 0;

  co_await test::in_parallel(waiters + 2, [&](int role) -> task<> {
    std::uint64_t dice = round * 8 + role;
    co_await dawdle(dice);
    if (role == waiters) {
      suppliers.go(supply_until, over, std::ref(game));
    } else if (role == waiters + 1) {
      const bool closed = closes && game.close();
      if (cancels || (closes && !closed)) limit.cancel();
    } else {
      std::error_code error = goro::errc::closed;
      const goro::context own = role == 0 ? goro::context() : goro::context(limit);
      try {
        error = co_await game.wait(role, own, round / 4 % 2 == 0);
      } catch (const goro::closed_channel&) {  // NOLINT(bugprone-empty-catch): `error` says so
      }
      EXPECT(is_explained(error, own, cancels, expires, closes));
      ++(error ? cut_short : succeeded);
      if (!error && role != 0) suppliers.go(supply_until, over, std::ref(game));
    }
  });
  over.cancel();
  co_await suppliers.wait();
  co_await game.audit(succeeded);
  co_return cut_short;
}

template <class Kind>
void race(const char* name) {
  INFO(name);
  test::run_on_1_2_16([]() -> task<> {
    int cut_short = 0;
    for (int round = 0; round < Kind::rounds || cut_short == 0; ++round) {
      contest_of<Kind> game;
      cut_short += co_await play(game, round);
    }
  });
}

}  // namespace test
