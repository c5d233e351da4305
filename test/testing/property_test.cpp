// Runs random programs of channels, selects, locks, timers and cancellations against model.hpp.
// GORO_TEST_PROGRAMS sets how many.
#include "../support.hpp"
#include "model.hpp"

#include <random>

namespace {

using namespace std::chrono_literals;
using goro::task;
namespace model = test::model;
using model::action;
using model::event;
using model::none;

unsigned program_count() {
  const std::string wanted = goro::detail::environment("GORO_TEST_PROGRAMS");
  return static_cast<unsigned>(wanted.empty() ? test::scaled(1000) : std::stoi(wanted));
}

/// Every program ends: the last actor closes the channels, and nobody who may hold a lock waits
/// for another without a timeout.
class generator {
 public:
  explicit generator(unsigned seed) : random_(seed) {}

  model::program make_program() {
    model::program made;
    for (int actor = 0; actor + 1 < model::actors; ++actor) made.steps[actor] = make_actor();
    std::vector<model::step>& closer = made.steps[model::actors - 1];
    closer.push_back({.span = 12});
    for (int channel = 0; channel < model::channels; ++channel) {
      made.capacity[channel] = std::max(0, below(model::largest_capacity + 2) - 1);
      closer.push_back({.what = action::close, .target = channel});
    }
    return made;
  }

 private:
  std::vector<model::step> make_actor() {
    std::vector<model::step> steps;
    std::vector<int> held;
    const auto unlock = [&] {
      steps.push_back({.what = action::unlock, .target = held.back()});
      held.pop_back();
    };
    for (int left = 3 + below(6); left > 0; --left) {
      const int wanted = (first_lock_ + below(2)) % model::holds;
      if (!held.empty() && below(2) == 0) {
        unlock();
      } else if (below(8) < lock_share_ && std::ranges::count(held, wanted) == 0) {
        steps.push_back(limited({.what = action::lock, .target = wanted, .wrapped = true}));
        if (!held.empty()) steps.back().span = below(4);
        held.push_back(wanted);
        if (below(2) == 0) steps.push_back({.span = below(4)});
      } else {
        steps.push_back(make_step());
      }
    }
    while (!held.empty()) unlock();
    return steps;
  }

  model::step make_step() {
    const int draw = below(40);
    if (draw == 0) return {.what = action::close, .target = below(model::channels)};
    if (draw < 3) return {.what = action::cancel, .target = below(model::contexts)};
    if (draw < 7) return {.span = below(4)};
    model::step made{.what = draw < 12 ? action::poll : action::wait};
    for (int cases = below(2) == 0 ? 1 : 2 + below(3); cases > 0; --cases) {
      (below(2) == 0 ? made.from : made.to)[below(2)] = below(busy_channels_);
    }
    made.wrapped = made.what == action::wait && below(2) == 0;
    return limited(made);
  }

  model::step limited(model::step made) {
    if (below(3) == 0) made.context = below(model::contexts);
    if (below(3) == 0 && made.what != action::poll) made.span = below(4);
    return made;
  }

  int below(int bound) { return static_cast<int>(random_() % static_cast<unsigned>(bound)); }

  std::mt19937 random_;

  // Each program crowds onto a few of the objects, so that its actors meet.
  const int busy_channels_ = 1 + below(model::channels);
  const int first_lock_ = below(model::holds), lock_share_ = below(7);
};

/// Carries a program out with the real primitives.
class performance {
 public:
  performance(const model::program& code, goro::clock::duration tick) : code_(code), tick_(tick) {
    for (int index = 0; index < model::channels; ++index) {
      channels_[index] = goro::chan<int>(code.capacity[index]);
    }
    contexts_.push_back(goro::context().with_cancel());
    contexts_.push_back(contexts_.back().with_cancel());
  }

  task<model::history> run() {
    goro::wait_group cast;
    for (int actor = 0; actor < model::actors; ++actor) cast.go(&performance::act, this, actor);
    co_await cast.wait();
    co_return std::move(seen_);
  }

 private:
  struct guards {
    goro::mutex::guard mutex;
    goro::rw_mutex::guard writing;
    goro::rw_mutex::shared_guard reading;
    goro::semaphore::guard permit;
  };

  task<> act(int actor) {
    guards held;
    for (const model::step& next : code_.steps[actor]) {
      const int value = model::value_for(actor, static_cast<int>(seen_[actor].size()));
      const auto began = goro::clock::now();
      model::record seen{event::refused};
      try {
        seen = co_await within_limits(next, take(next, value, held));
      } catch (const goro::closed_channel&) {  // NOLINT(bugprone-empty-catch): it was refused
      }
      if (seen.what == event::timed_out) EXPECT(goro::clock::now() >= began + next.span * tick_);
      seen.time = static_cast<int>((goro::clock::now() - start_) / tick_);
      seen_[actor].push_back(seen);
    }
  }

  task<model::record> within_limits(const model::step& next, task<model::record> work) {
    if (!next.wrapped || (next.context == none && next.span == none)) co_return co_await work;
    auto timed = goro::timeout(span_of(next), std::move(work));
    if (next.context != none) timed = goro::with(context_of(next), std::move(timed));
    const goro::result<model::record> outcome = co_await timed;
    if (outcome) co_return *outcome;
    const bool late = outcome.error() == std::errc::timed_out;
    co_return model::record{late ? event::timed_out : event::cancelled};
  }

  task<model::record> take(const model::step& next, int value, guards& held) {
    if (next.what == action::wait || next.what == action::poll) {
      co_return co_await communicate(next, value);
    }
    if (next.what == action::close) channels_[next.target].close();
    if (next.what == action::cancel) contexts_[static_cast<std::size_t>(next.target)].cancel();
    if (next.what == action::lock) {
      if (next.target == model::mutex) held.mutex = co_await mutex_.lock();
      if (next.target == model::writing) held.writing = co_await rw_mutex_.lock();
      if (next.target == model::reading) held.reading = co_await rw_mutex_.lock_shared();
      if (next.target == model::permit) held.permit = co_await semaphore_.hold();
    }
    if (next.what == action::unlock) {
      if (next.target == model::mutex) held.mutex = {};
      if (next.target == model::writing) held.writing = {};
      if (next.target == model::reading) held.reading = {};
      if (next.target == model::permit) held.permit = {};
    }
    co_return model::record{};
  }

  task<model::record> communicate(const model::step& next, int value) {
    const model::step unlimited;
    const model::step& limits = next.wrapped ? unlimited : next;
    const std::array<int, 4> used{next.from[0], next.from[1], next.to[0], next.to[1]};
    const auto saw = [&used](std::size_t index, std::optional<int> got = {}) -> model::record {
      if (index < 2) return {event::received, used[index], got.value_or(none)};
      if (index < 4) return {event::sent, used[index]};
      return {index == 4 ? event::cancelled : index == 5 ? event::timed_out : event::skipped};
    };

    // A wait by itself takes another path through the runtime than a select does.
    const bool plain = next.what == action::wait && limits.context == none && limits.span == none;
    if (plain && std::ranges::count(used, none) == 3) {
      const auto index = static_cast<std::size_t>(std::ranges::max_element(used) - used.begin());
      if (index < 2) co_return saw(index, co_await channel(used[index]).recv());
      co_await channel(used[index]).send(value);
      co_return saw(index);
    }

    const goro::context limit = context_of(limits);
    const auto choose = [&](const auto&... last) {
      return goro::select(channel(used[0]).recv(), channel(used[1]).recv(),
                          channel(used[2]).send(value), channel(used[3]).send(value), limit.done(),
                          goro::sleep(span_of(limits)), last...);
    };
    const auto record = [&saw](const auto& won) {
      if (won.index() > 1) return saw(won.index());
      return saw(won.index(), won.index() == 0 ? std::get<0>(won) : std::get<1>(won));
    };
    if (next.what == action::poll) co_return record(co_await choose(goro::otherwise));
    co_return record(co_await choose());
  }

  [[nodiscard]] const goro::chan<int>& channel(int index) const {
    return index == none ? nil_ : channels_[index];
  }
  [[nodiscard]] goro::context context_of(const model::step& next) const {
    if (next.context == none) return {};
    return contexts_[static_cast<std::size_t>(next.context)];
  }
  [[nodiscard]] goro::clock::duration span_of(const model::step& next) const {
    return next.span == none ? goro::clock::duration::max() : next.span * tick_;
  }

  const model::program& code_;
  const goro::clock::duration tick_;
  const goro::clock::time_point start_ = goro::clock::now();
  model::history seen_;

  model::row<goro::chan<int>, model::channels> channels_;
  const goro::chan<int> nil_{nullptr};
  std::vector<goro::cancel_context> contexts_;
  goro::mutex mutex_;
  goro::rw_mutex rw_mutex_;
  goro::semaphore semaphore_{model::permits};
};

task<model::history> perform(const model::program* code, goro::clock::duration tick) {
  performance show(*code, tick);
  co_return co_await show.run();
}

/// A tick of a millisecond is long enough for a mutex's waiter to starve.
model::history simulated(unsigned seed, const model::program& code) {
  return goro::simulate(seed, perform, &code, 1ms);
}

/// Long enough for any number of programs.
std::chrono::seconds patience() { return 120s + program_count() * 1s / 10; }

TEST_CASE("a simulated random program does what the model allows, exactly when it should") {
  const test::watchdog guard(patience());
  std::set<event> kinds;
  for (unsigned seed = 0, count = program_count(); seed < count; ++seed) {
    INFO("program " << seed);
    const model::program code = generator(seed).make_program();
    const model::history seen = simulated(seed, code);
    REQUIRE(model::checker(code, seen, true).is_possible());
    for (const model::record& each : seen[0]) kinds.insert(each.what);
  }
  CHECK(kinds.size() == 7);
}

TEST_CASE("a random program on real Ps does what the model allows") {
  const test::watchdog guard(patience());
  const auto check = [](unsigned seed) -> task<> {
    const model::program code = generator(seed).make_program();
    const model::history seen = co_await perform(&code, 50us);
    test::expect(model::checker(code, seen, false).is_possible(), __FILE__, __LINE__,
                 fmt::format("the model refuses what program {} did", seed));
  };
  unsigned first = 0;
  for (const int procs : {1, 2, 16}) {
    const unsigned last = first + program_count() / 3;
    const auto main = [&] { return goro::for_each(std::views::iota(first, last), 8, check); };
    CHECK(goro::run({.procs = procs}, main).has_value());
    first = last;
  }
}

TEST_CASE("the model refuses a wrong value and a late wake-up") {
  const test::watchdog guard;
  for (unsigned seed = 0; seed < 30; ++seed) {
    INFO("program " << seed);
    const model::program code = generator(seed).make_program();
    model::history seen = simulated(seed, code);
    for (model::record& each : seen[0]) {
      if (each.what != event::received) continue;
      ++each.value;
      CHECK_FALSE(model::checker(code, seen, false).is_possible());
      --each.value;
    }
    ++seen[0].back().time;
    CHECK_FALSE(model::checker(code, seen, true).is_possible());
  }
}

}  // namespace
