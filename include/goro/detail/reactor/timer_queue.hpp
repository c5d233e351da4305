// One P's timers: an intrusive pairing heap, so that arming allocates nothing and a deadline that
// is set and never reached costs a few pointer writes.
//
// Any thread may use it. A timer fires under the queue's lock, so once `disarm` has returned the
// timer is not firing and may be destroyed. That lock comes before every other in the lock order.
#pragma once

#include <goro/detail/core/goroutine.hpp>

namespace goro::detail {

class timer_queue;

struct timer_node {
  void (*fire)(timer_node& self, g_list& woken) noexcept = nullptr;
  nanos when = never;
  timer_queue* queue = nullptr;  ///< Set from `arm` to `disarm`, by the timer's owner.

  timer_node* child = nullptr;
  timer_node* sibling = nullptr;
  timer_node* before = nullptr;  ///< The elder sibling or else the parent. Null outside the heap.
  unsigned rank = 0;
  bool starts_goroutine = false;  ///< Firing only gives one that has not started.
};

class timer_queue {
 public:
  [[nodiscard]] nanos earliest() const noexcept { return earliest_; }

  void arm(timer_node& timer, nanos when) noexcept {
    timer.when = when;
    timer.queue = this;
    timer.child = timer.sibling = nullptr;
    timer.rank = 0;
    const spin_guard guard(lock_);
    timer_node* const old_root = top_.child;
    set_root(old_root ? &meld(*old_root, timer) : &timer);
    pair_equal_ranks(*top_.child);
  }

  /// True if the timer had not fired.
  static bool disarm(timer_node& timer) noexcept {
    timer_queue* const queue = std::exchange(timer.queue, nullptr);
    if (!queue) return false;
    const spin_guard guard(queue->lock_);
    if (!timer.before) return false;
    queue->remove(timer);
    return true;
  }

  /// Fires every timer that is due, earliest first.
  void expire(nanos time, g_list& woken) noexcept {
    if (earliest() > time) return;
    const spin_guard guard(lock_);
    while (top_.child && top_.child->when <= time) {
      timer_node& due = *top_.child;
      remove(due);
      due.fire(due, woken);
    }
  }

  /// For a runtime that has stopped: drops every timer, and gives the goroutines that they owned.
  [[gnu::cold]] void clear(g_list& unstarted) noexcept {
    const spin_guard guard(lock_);
    while (timer_node* const first = top_.child) {
      remove(*first);
      if (first->starts_goroutine) first->fire(*first, unstarted);
    }
  }

 private:
  /// Joins two trees. On a tie `first` stays on top. The winner's own links are left alone.
  static timer_node& meld(timer_node& first, timer_node& other) noexcept {
    timer_node& winner = other.when < first.when ? other : first;
    timer_node& loser = &winner == &first ? other : first;
    loser.sibling = winner.child;
    if (loser.sibling) loser.sibling->before = &loser;
    loser.before = &winner;
    winner.child = &loser;
    return winner;
  }

  /// Carries like a binary counter among the root's newest children. Without this, the first
  /// expiry after a million insertions would stall the P while it visited every one.
  static void pair_equal_ranks(timer_node& root) noexcept {
    while (root.child && root.child->sibling && root.child->rank == root.child->sibling->rank) {
      timer_node* const rest = root.child->sibling->sibling;
      timer_node& pair = meld(*root.child->sibling, *root.child);
      ++pair.rank;
      pair.sibling = rest;
      if (rest) rest->before = &pair;
      pair.before = &root;
      root.child = &pair;
    }
  }

  /// The classic two passes: meld in pairs from the left, then meld those from the right.
  static timer_node* meld_siblings(timer_node* first) noexcept {
    timer_node* pairs = nullptr;
    while (first) {
      timer_node* const other = first->sibling;
      timer_node* const rest = other ? other->sibling : nullptr;
      timer_node& pair = other ? meld(*other, *first) : *first;
      pair.sibling = std::exchange(pairs, &pair);
      first = rest;
    }
    timer_node* tree = pairs;
    if (tree) pairs = tree->sibling;
    while (pairs) tree = &meld(*tree, *std::exchange(pairs, pairs->sibling));
    return tree;
  }

  /// The timer's children, melded, take its place.
  void remove(timer_node& timer) noexcept {
    timer_node* const before = std::exchange(timer.before, nullptr);
    timer_node* heir = meld_siblings(timer.child);
    if (before == &top_) return set_root(heir);
    if (heir) {
      heir->sibling = timer.sibling;
      if (heir->sibling) heir->sibling->before = heir;
    } else {
      heir = timer.sibling;
    }
    (before->child == &timer ? before->child : before->sibling) = heir;
    if (heir) heir->before = before;
  }

  void set_root(timer_node* root) noexcept {
    top_.child = root;
    earliest_ = root ? root->when : never;
    if (!root) return;
    root->before = &top_;
    root->sibling = nullptr;
  }

  spin_lock lock_;
  hint<nanos> earliest_ = never;
  timer_node top_;  ///< Its child is the root.
};

}  // namespace goro::detail
