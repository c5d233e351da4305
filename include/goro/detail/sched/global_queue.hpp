// The runnable goroutines that no P holds: overflow, and those woken from outside.
//
// It is a list of batches, so that the lock is held for a few writes however many Gs move.
#pragma once

#include <goro/detail/core/goroutine.hpp>

namespace goro::detail {

class global_queue {
 public:
  static constexpr std::size_t largest_batch = 128;

  /// Sequentially consistent, like the store that fills an empty queue: see idle_set.hpp.
  [[nodiscard]] bool empty() const noexcept { return first_.load() == nullptr; }

  /// Takes from 1 to `largest_batch` goroutines. Small batches are merged.
  void push(const g_list& batch) noexcept {
    goroutine& head = *batch.front();
    head.next_batch = nullptr;
    const spin_guard guard(lock_);
    if (first_.load(relaxed) == nullptr) {
      first_.store(&head);
    } else if (last_size_ + batch.size() <= largest_batch) {
      last_goroutine_->next = &head;
      last_goroutine_ = batch.back();
      last_size_ += batch.size();
      return;
    } else {
      last_batch_->next_batch = &head;
    }
    note_last(batch);
  }

  /// Puts goroutines back at the front, as one batch.
  void put_back(const g_list& batch) noexcept {
    const spin_guard guard(lock_);
    batch.front()->next_batch = first_.load(relaxed);
    if (first_.exchange(batch.front()) == nullptr) note_last(batch);
  }

  /// The oldest batch, chained through `next`.
  goroutine* take_batch() noexcept { return take(true); }

  goroutine* take_one() noexcept { return take(false); }

  /// It visits every goroutine.
  [[nodiscard]] std::size_t count() noexcept {
    const spin_guard guard(lock_);
    std::size_t total = 0;
    for (const goroutine* head = first_.load(relaxed); head; head = head->next_batch) {
      for (const goroutine* g = head; g; g = g->next) ++total;
    }
    return total;
  }

 private:
  void note_last(const g_list& batch) noexcept {
    last_batch_ = batch.front();
    last_goroutine_ = batch.back();
    last_size_ = batch.size();
  }

  goroutine* take(bool whole_batch) noexcept {
    if (empty()) return nullptr;
    const spin_guard guard(lock_);
    goroutine* const head = first_.load(relaxed);
    if (!head) return nullptr;
    goroutine* successor = head->next_batch;
    if (!whole_batch && head->next) {
      successor = std::exchange(head->next, nullptr);
      successor->next_batch = head->next_batch;
      if (last_batch_ == head) last_batch_ = successor;
    }
    first_.store(successor, relaxed);
    return head;
  }

  spin_lock lock_;
  atomic<goroutine*> first_{nullptr};
  goroutine* last_batch_ = nullptr;
  goroutine* last_goroutine_ = nullptr;
  std::size_t last_size_ = 0;
};

}  // namespace goro::detail
