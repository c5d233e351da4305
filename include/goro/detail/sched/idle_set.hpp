// Which Ps sleep, which search for work, and when one must be woken.
//
// Invariant: while one P has work that another could take and some P sleeps, there is a searcher or
// a watcher. A searcher spins. The watcher sleeps, but only for a nap, and then searches.
//
//   producer:   publish the work; read the counts; wake a sleeper unless somebody is looking
//   last looker: stop looking in the counts; look once more; sleep
//
// Each side needs its store ordered before its load.
//  - The global queue and the counts are sequentially consistent on both sides.
//  - A P's own queues take no fence. The last looker instead becomes the watcher, and gives that up
//    only through `heavy_barrier`. It needs neither when no P is awake, since a P that wakes
//    changes the counts before it produces anything.
//  - A searcher that finds work wakes a successor, as producers may have counted on it.
//
// Surplus work wakes a sleeper unless there is a searcher. A hand-over, whose producer will most
// likely run it within nanoseconds, is content with the watcher. So two goroutines that take turns
// make no system call, and one that wakes another and then computes is relieved within a nap.
#pragma once

#include <goro/detail/core/list.hpp>
#include <goro/detail/core/spin_lock.hpp>

#include <utility>

namespace goro::detail {

/// A P's place in the idle set, whose lock guards it.
struct sleeper : list_node {
  bool watching = false;
};

class idle_set {
 public:
  class counts {
   public:
    explicit counts(std::uint64_t word) noexcept : word_(word) {}

    [[nodiscard]] int awake() const noexcept { return field(one_awake); }
    [[nodiscard]] int idle() const noexcept { return field(one_idle); }
    [[nodiscard]] int searching() const noexcept { return field(one_searching); }
    [[nodiscard]] int working() const noexcept { return awake() - searching(); }

    // The lookers' fields are the highest, so each test is one or two comparisons.
    [[nodiscard]] bool needs_looker() const noexcept {
      return word_ - one_idle < one_searching - one_idle;
    }
    [[nodiscard]] bool needs_searcher() const noexcept {
      return counts(word_ & ~one_watching).needs_looker();
    }

   private:
    [[nodiscard]] int field(std::uint64_t one) const noexcept {
      return static_cast<int>(word_ / one % 0x10000);
    }

    std::uint64_t word_;
  };

  /// What a P that is falling asleep owes the others.
  enum class duty : std::uint8_t { none, watch, last_look };

  [[nodiscard]] counts read() const noexcept { return counts(word_.load()); }
  [[nodiscard]] counts glance() const noexcept { return counts(word_.load(relaxed)); }

  void begin_search() noexcept { word_.fetch_add(one_searching); }
  void end_search() noexcept { word_.fetch_sub(one_searching); }

  /// For a P that comes and goes without being available for work.
  void count_awake() noexcept { word_.fetch_add(one_awake); }
  void count_asleep() noexcept { word_.fetch_sub(one_awake); }

  duty enter(sleeper& p, bool was_searching, bool willing_to_watch) noexcept {
    const spin_guard guard(lock_);
    sleepers_.push_front(p);
    const std::uint64_t change = one_idle - one_awake - (was_searching ? one_searching : 0);
    const counts after(word_.fetch_add(change) + change);
    if (after.awake() == 0 || !after.needs_looker()) return duty::none;
    if (!willing_to_watch) return duty::last_look;
    p.watching = true;
    word_.fetch_add(one_watching);
    return duty::watch;
  }

  /// True if the P is now a searcher: it was the watcher, or it was chosen.
  bool leave(sleeper& p) noexcept {
    const spin_guard guard(lock_);
    if (!p.linked()) return true;
    const bool searching = p.watching;
    remove(p, searching);
    return searching;
  }

  /// Makes the latest sleeper a searcher, if one is needed. The caller must wake it.
  sleeper* choose() noexcept {
    const spin_guard guard(lock_);
    if (!read().needs_searcher()) return nullptr;
    sleeper* const chosen = sleepers_.front();
    remove(*chosen, true);
    return chosen;
  }

 private:
  static constexpr std::uint64_t one_awake = 1, one_idle = one_awake << 16,
                                 one_searching = one_idle << 16, one_watching = one_searching << 16;

  void remove(sleeper& p, bool searching) noexcept {
    sleepers_.erase(p);
    word_.fetch_add(one_awake - one_idle + (searching ? one_searching : 0) -
                    (std::exchange(p.watching, false) ? one_watching : 0));
  }

  atomic<std::uint64_t> word_{0};
  spin_lock lock_;
  list<sleeper> sleepers_;
};

}  // namespace goro::detail
