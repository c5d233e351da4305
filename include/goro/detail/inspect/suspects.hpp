// Finding the goroutines that will most likely never wake, while the rest of the program runs.
//
// A lock cycle is a ring of goroutines, each waiting for nothing but a lock that the next one took.
//
// A channel is unheld if its reference count is just the handles that lie in the memory of the
// goroutines that wait for it. A handle that is somewhere else, or that another goroutine may have
// borrowed, clears it of suspicion: leaks are missed sooner than made up. Parts of a record may be
// unwritten, so its block starts out as zeros, and a handle clears itself as it is destroyed.
#pragma once

#include <goro/detail/inspect/snapshot.hpp>

#include <algorithm>

namespace goro::detail {

class suspects {
 public:
  /// Sets each sighting's `suspected`.
  [[gnu::cold]] explicit suspects(snapshot& all) : all_(all) {
    find_lock_cycles();
    count_handles();
    find_borrowed();
    for (const candidate& each : candidates_) judge(each);
  }

  /// The members of each cycle in order, and then a null.
  pile<const sighting*> lock_cycles;

 private:
  struct region {
    std::uintptr_t start = 0, end = 0;
    [[nodiscard]] bool has(std::uintptr_t address) const noexcept {
      return address - start < end - start;
    }
  };

  /// A goroutine that waits for channels alone, and one of those.
  struct candidate {
    sighting* seen;
    const wait_target* target;
    region home;              ///< The record or frame that holds the handle which it waits through.
    std::size_t handles = 0;  ///< 0 if another goroutine points into `home`.
  };

  static int by_home(const candidate& a, const candidate& b) noexcept {
    return order_of(a.home.start, b.home.start);
  }

  /// Whether a deadline or a context may end the wait.
  static bool is_limited(const goroutine& g) noexcept {
    for (const cancel_scope* at = g.scope; at; at = at->outer) {
      if (at->deadline != never || at->given) return true;
      if (at->isolated) break;
    }
    return false;
  }

  [[nodiscard]] const goroutine* blocker_of(const sighting& seen) const noexcept {
    return seen.target_count == 1 ? all_.targets_of(seen).front().holder : nullptr;
  }

  [[gnu::cold]] void find_lock_cycles() {
    number_map places;  // Of those that are blocked, counted from 1.
    for (std::size_t index = 0; index < all_.goroutines.size(); ++index) {
      const sighting& seen = all_.goroutines[index];
      if (blocker_of(seen)) places[address_of(seen.g)] = index + 1;
    }
    const auto next = [&](const sighting& seen) {
      const std::size_t place = places[address_of(blocker_of(seen))];
      return place == 0 ? nullptr : &all_.goroutines[place - 1];
    };
    // Each goroutine has one blocker, so a walk that meets its own path has found a cycle.
    number_map walkers;
    for (sighting& first : all_.goroutines) {
      if (!blocker_of(first)) continue;
      sighting* at = &first;
      for (; at && walkers[address_of(at)] == 0; at = next(*at)) {
        walkers[address_of(at)] = address_of(&first);
      }
      if (!at || walkers[address_of(at)] != address_of(&first)) continue;
      for (; at->suspected != suspicion::lock_cycle; at = next(*at)) {
        at->suspected = suspicion::lock_cycle;
        lock_cycles.push(at);
      }
      lock_cycles.push(nullptr);
    }
  }

  /// Where a goroutine keeps its function and arguments.
  static region payload_of(const sighting& seen) noexcept {
    return {address_of(seen.g) + sizeof(goroutine), address_of(seen.g) + seen.record_size};
  }

  static void each_word(region memory, auto fn) {
    for (std::uintptr_t at = memory.start; at < memory.end; at += sizeof at) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      fn(at, glimpse<std::uintptr_t>(reinterpret_cast<const void*>(at)));
    }
  }

  /// An operation has room for only the low half of its handle's address.
  static region home_of(const sighting& seen, std::uint32_t handle) noexcept {
    const auto holds = [&](region memory) {
      return static_cast<std::uint32_t>(handle - memory.start) < memory.end - memory.start;
    };
    if (holds(payload_of(seen))) return payload_of(seen);
    for (frame* at = seen.g->top; at; at = at->parent()) {
      const region memory{address_of(at->start()), address_of(at->start()) + at->size()};
      if (holds(memory)) return memory;
    }
    return {};
  }

  [[gnu::cold]] void count_handles() {
    for (sighting& seen : all_.goroutines) {
      if (seen.target_count == 0 || is_limited(*seen.g)) continue;
      bool all_destroyed = true, all_nil = true, all_channels = true;
      for (const wait_target& target : all_.targets_of(seen)) {
        all_destroyed = all_destroyed && target.destroyed;
        all_nil = all_nil && target.is_channel && !target.object;
        all_channels = all_channels && target.is_channel;
      }
      if (all_destroyed) {
        seen.suspected = suspicion::destroyed;
      } else if (all_nil) {
        seen.suspected = suspicion::nil_channel;
      } else if (all_channels) {
        add_candidate(seen);
      }
    }
  }

  [[gnu::cold]] void add_candidate(sighting& seen) {
    const std::size_t before = candidates_.size();
    for (const wait_target& target : all_.targets_of(seen)) {
      if (!target.object || target.destroyed) continue;
      candidate fresh{&seen, &target, home_of(seen, target.handle), 1};
      if (fresh.home.start == 0) return candidates_.shrink_to(before);
      each_word(payload_of(seen), [&](std::uintptr_t at, std::uintptr_t word) {
        const bool another = static_cast<std::uint32_t>(at) != target.handle;
        if (another && word == address_of(target.object)) ++fresh.handles;
      });
      candidates_.push(fresh);
    }
    seen.suspected = suspicion::unheld_channel;
  }

  /// A `[&]` capture or a `std::ref` is a pointer in the borrower's record.
  [[gnu::cold]] void find_borrowed() {
    if (candidates_.size() == 0) return;
    candidates_.sort<by_home>();
    for (const sighting& borrower : all_.goroutines) {
      each_word(payload_of(borrower), [&](std::uintptr_t, std::uintptr_t word) {
        candidate* at =
            std::partition_point(candidates_.begin(), candidates_.end(),
                                 [&](const candidate& c) { return c.home.end <= word; });
        for (; at != candidates_.end() && at->home.has(word); ++at) {
          if (at->seen != &borrower) at->handles = 0;
        }
      });
    }
    // A select may leave by another case, so its handles cannot be counted for anybody else.
    for (const candidate& each : candidates_) {
      if (each.seen->target_count == 1 && each.handles != each.target->references) {
        shared_handles_[address_of(each.target->object)] += each.handles;
      }
    }
  }

  [[gnu::cold]] void judge(const candidate& each) {
    std::size_t handles = each.handles;
    if (each.seen->target_count == 1 && handles != each.target->references) {
      handles = shared_handles_[address_of(each.target->object)];
    }
    if (handles != each.target->references) each.seen->suspected = suspicion::none;
  }

  snapshot& all_;
  pile<candidate> candidates_;
  /// For each channel, those of the goroutines that wait only for it.
  number_map shared_handles_;
};

}  // namespace goro::detail
