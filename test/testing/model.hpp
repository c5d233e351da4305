// Random programs, and a sequential model that says whether what one of them saw was possible.
//
// The model takes one step at a time, or a send and its receive together, and searches for an order
// that gives every actor the results that it recorded. With exact times, as in a simulation, each
// step must also end when it did, and the clock may move only while no step can happen. So a late
// or lost wake-up has no explanation either.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

namespace test::model {

inline constexpr int none = -1;
inline constexpr int actors = 5, channels = 3, contexts = 2, largest_capacity = 2;

/// An array that takes the signed indices for which `none` is a value.
template <class T, int Size>
struct row {
  T& operator[](int index) { return items.at(static_cast<std::size_t>(index)); }
  const T& operator[](int index) const { return items.at(static_cast<std::size_t>(index)); }
  auto operator<=>(const row&) const = default;

  std::array<T, static_cast<std::size_t>(Size)> items{};
};

enum hold : std::int8_t { mutex, writing, reading, permit, holds };
inline constexpr int permits = 2;

enum class action : std::uint8_t { wait, poll, lock, unlock, close, cancel };

struct step {
  action what = action::wait;
  row<int, 2> from{{none, none}}, to{{none, none}};  ///< The channels of a wait or a poll.
  int target = none;                                 ///< What the other actions act on.
  int context = none;    ///< Its end ends the step. Each context is a child of the one before.
  int span = none;       ///< So do this many ticks.
  bool wrapped = false;  ///< These two are a `with` and a `timeout`, rather than cases.
};

enum class event : std::uint8_t { received, sent, refused, cancelled, timed_out, skipped, done };

struct record {
  event what = event::done;
  int channel = none;
  int value = none;  ///< What was received, unless the channel was closed.
  int time = 0;
};

struct program {
  row<int, channels> capacity;
  row<std::vector<step>, actors> steps;
};

using history = row<std::vector<record>, actors>;

/// Every send has a value of its own.
constexpr int value_for(int actor, int position) { return 100 * actor + position; }

class checker {
 public:
  checker(const program& code, const history& seen, bool exact_times)
      : code_(code), seen_(seen), exact_(exact_times) {}

  bool is_possible() { return explains({}); }

 private:
  struct queue {
    row<int, largest_capacity> values;
    int size = 0;
    bool closed = false;
    auto operator<=>(const queue&) const = default;
  };

  struct state {
    row<int, actors> position;
    row<queue, channels> queues;
    row<unsigned, holds> holders;  ///< A bit for each actor.
    int cancelled_from = contexts;
    int time = 0;
    auto operator<=>(const state&) const = default;
  };

  bool explains(const state& now) {
    if (!visited_.insert(now).second) return false;
    bool finished = true;
    for (int actor = 0; actor < actors; ++actor) {
      if (!step_of(now, actor)) continue;
      finished = false;
      if (explains_after(now, actor)) return true;
    }
    return finished || (exact_ && explains_later(now));
  }

  /// Takes the actor's step, if it can now end as it was seen to.
  bool explains_after(state now, int actor) {
    const step& next = *step_of(now, actor);
    const record& seen = record_of(now, actor);
    if (exact_ && seen.time != now.time) return false;
    if (seen.what == event::sent && code_.capacity[seen.channel] == 0) {
      return explains_after_meeting(now, actor);
    }
    if (!apply(now, actor, next, seen)) return false;
    ++now.position[actor];
    return explains(now);
  }

  bool explains_after_meeting(state now, int sender) {
    const int channel = record_of(now, sender).channel;
    for (int receiver = 0; receiver < actors; ++receiver) {
      if (!can_meet(now, sender, receiver, channel)) continue;
      const record& seen = record_of(now, receiver);
      if (seen.what != event::received || seen.channel != channel) continue;
      if (seen.value != value_for(sender, now.position[sender])) continue;
      if (exact_ && seen.time != now.time) continue;
      ++now.position[sender];
      ++now.position[receiver];
      return explains(now);
    }
    return false;
  }

  bool explains_later(state now) {
    int next = INT_MAX;
    for (int actor = 0; actor < actors; ++actor) {
      if (!step_of(now, actor)) continue;
      if (must_happen(now, actor)) return false;
      next = std::min(next, deadline_of(now, actor));
    }
    now.time = next;
    return next != INT_MAX && explains(now);
  }

  bool apply(state& now, int actor, const step& next, const record& seen) const {
    switch (seen.what) {
      case event::received: return receive(now.queues[seen.channel], seen.value);
      case event::sent: return send(now, seen.channel, value_for(actor, now.position[actor]));
      case event::cancelled: return next.context >= now.cancelled_from;
      case event::timed_out:
        return exact_ ? deadline_of(now, actor) == now.time : next.span != none;
      // On real Ps, an end may have reached one context and not yet its child.
      case event::skipped:
        return !has_ready_channel(now, next) && (!exact_ || next.context < now.cancelled_from);
      case event::refused:
        return is_closed(now, next.target) || is_closed(now, next.to[0]) ||
               is_closed(now, next.to[1]);
      case event::done: break;
    }
    if (next.what == action::close) return !std::exchange(now.queues[next.target].closed, true);
    if (next.what == action::cancel) now.cancelled_from = std::min(now.cancelled_from, next.target);
    if (next.what == action::unlock) now.holders[next.target] &= ~(1U << actor);
    if (next.what == action::lock) {
      if (!is_free(now, next.target)) return false;
      now.holders[next.target] |= 1U << actor;
    }
    return true;
  }

  static bool receive(queue& from, int value) {
    if (from.size == 0) return from.closed && value == none;
    --from.size;
    return std::exchange(from.values[0], std::exchange(from.values[1], 0)) == value;
  }

  bool send(state& now, int channel, int value) const {
    queue& to = now.queues[channel];
    if (to.closed || to.size == code_.capacity[channel]) return false;
    to.values[to.size++] = value;
    return true;
  }

  [[nodiscard]] bool must_happen(const state& now, int actor) const {
    const step& next = *step_of(now, actor);
    if (next.context >= now.cancelled_from || deadline_of(now, actor) <= now.time) return true;
    if (next.what == action::lock) {
      return is_free(now, next.target) && (next.target != reading || !has_waiting_writer(now));
    }
    if (next.what != action::wait || has_ready_channel(now, next)) return true;
    for (int other = 0; other < actors; ++other) {
      if (can_meet(now, actor, other, next.to[0]) || can_meet(now, actor, other, next.to[1])) {
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool has_ready_channel(const state& now, const step& next) const {
    for (int side = 0; side < 2; ++side) {
      const int from = next.from[side], to = next.to[side];
      if (is_closed(now, from) || is_closed(now, to)) return true;
      if (from != none && now.queues[from].size > 0) return true;
      if (to != none && now.queues[to].size < code_.capacity[to]) return true;
    }
    return false;
  }

  /// One of the two must be willing to wait for the other.
  [[nodiscard]] bool can_meet(const state& now, int sender, int receiver, int channel) const {
    const step* const taker = step_of(now, receiver);
    if (channel == none || is_closed(now, channel) || !taker || receiver == sender) return false;
    if (taker->what == action::poll && step_of(now, sender)->what == action::poll) return false;
    return taker->from[0] == channel || taker->from[1] == channel;
  }

  static bool is_closed(const state& now, int channel) {
    return channel != none && now.queues[channel].closed;
  }

  static bool is_free(const state& now, int wanted) {
    if (wanted == permit) return std::popcount(now.holders[permit]) < permits;
    if (wanted == mutex) return now.holders[mutex] == 0;
    return now.holders[writing] == 0 && (wanted == reading || now.holders[reading] == 0);
  }

  [[nodiscard]] bool has_waiting_writer(const state& now) const {
    for (int actor = 0; actor < actors; ++actor) {
      const step* const next = step_of(now, actor);
      if (next && next->what == action::lock && next->target == writing) return true;
    }
    return false;
  }

  [[nodiscard]] int deadline_of(const state& now, int actor) const {
    const int span = step_of(now, actor)->span;
    if (span == none) return INT_MAX;
    const auto position = static_cast<std::size_t>(now.position[actor]);
    return span + (position == 0 ? 0 : seen_[actor][position - 1].time);
  }

  /// Null once the actor has finished.
  [[nodiscard]] const step* step_of(const state& now, int actor) const {
    const auto position = static_cast<std::size_t>(now.position[actor]);
    return position < code_.steps[actor].size() ? &code_.steps[actor][position] : nullptr;
  }

  [[nodiscard]] const record& record_of(const state& now, int actor) const {
    return seen_[actor].at(static_cast<std::size_t>(now.position[actor]));
  }

  const program& code_;
  const history& seen_;
  const bool exact_;
  std::set<state> visited_;
};

}  // namespace test::model
