// Where a trace's events go: a fixed number of pages, of which the oldest is reused when all are
// full.
//
// Each P writes to a lane of its own, so the lane's lock is nearly always biased to the writer. It
// guards the lane's page and `open`. The recorder's lock guards the other pages, and comes second.
#pragma once

#include <goro/detail/core/goroutine.hpp>
#include <goro/detail/core/list.hpp>

#include <memory>
#include <span>

namespace goro::detail {

/// A goroutine's run or, with no `end`, its being made runnable.
struct trace_event {
  nanos start;
  nanos end;
  const goroutine* g;
  const char* waited_for;
  std::array<std::uintptr_t, 2> outermost;  ///< The identities of its first frames' places.
  std::uint32_t runtime;
  std::uint16_t proc, site;
};

struct trace_page : list_node {
  std::size_t used;
  std::array<trace_event, 128> events;
};

class recorder {
 public:
  [[nodiscard]] bool is_on() const noexcept { return on_.load(relaxed); }

  /// False if there is a trace already. `room` is not touched before it is needed.
  [[gnu::cold]] bool open(void* room, std::size_t pages) noexcept {
    {
      const spin_guard guard(lock_);
      if (room_) return false;
      room_ = static_cast<trace_page*>(room);
      capacity_ = pages;
      begun_ = lost_ = 0;
      std::construct_at(&full_);
    }
    switch_lanes(true);
    return true;
  }

  /// Gives the pages that were written, and the number of events that had no room or lost it.
  std::pair<std::span<const trace_page>, std::size_t> close() noexcept {
    switch_lanes(false);
    const spin_guard guard(lock_);
    return {{std::exchange(room_, nullptr), begun_}, lost_};
  }

  void add(const trace_event& event, thread_state& thread) noexcept {
    lane& own = lanes_[event.proc % lanes_.size()];
    const spin_guard guard(own.lock, thread);
    if (!own.open) return;
    if (!own.page || own.page->used == own.page->events.size()) own.page = swap_page(own.page);
    if (own.page) own.page->events[own.page->used++] = event;
  }

 private:
  struct alignas(cache_line) lane {
    spin_lock lock;
    bool open = false;
    trace_page* page = nullptr;
  };

  [[gnu::cold]] void switch_lanes(bool open) noexcept {
    on_.store(open, relaxed);
    for (lane& each : lanes_) {
      const spin_guard guard(each.lock);
      each.open = open;
      each.page = nullptr;
    }
  }

  [[gnu::noinline, gnu::cold]] trace_page* swap_page(trace_page* filled) noexcept {
    const spin_guard guard(lock_);
    if (filled) full_.push_back(*filled);
    const bool fresh = begun_ < capacity_;
    trace_page* const page = fresh ? ::new (room_ + begun_++) trace_page : full_.pop_front();
    if (!fresh) lost_ += page ? page->used : 1;
    if (page) page->used = 0;
    return page;
  }

  std::array<lane, 64> lanes_{};
  atomic<bool> on_{false};
  alignas(cache_line) spin_lock lock_;
  trace_page* room_ = nullptr;
  std::size_t capacity_ = 0, begun_ = 0, lost_ = 0;
  list<trace_page> full_;
};

GORO_SHARED inline constinit recorder the_recorder;

}  // namespace goro::detail
