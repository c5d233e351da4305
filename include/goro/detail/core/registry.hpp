// Where goroutine records live, so that all of them can be found at no cost to starting one.
//
// Records have size classes of their own in the pool, whose slabs can be walked. A block there
// that holds no launched goroutine reads as `created`. The few records too large for the pool are
// listed.
#pragma once

#include <goro/detail/core/goroutine.hpp>

namespace goro::detail {

/// The base of a goroutine that a scheduler runs. It comes first in its record.
class registered_goroutine : public goroutine {
 public:
  // NOLINTNEXTLINE(misc-new-delete-overloads): its partner is the sized delete
  GORO_FLATTEN static void* operator new(std::size_t size) {
    if (size > pool::largest_block) return operator new(size, std::align_val_t{cache_line});
    return pool::take_block(pool::record_class_of(size), size, this_thread());
  }

  GORO_FLATTEN static void operator delete(void* block, std::size_t size) noexcept {
    if (size > pool::largest_block) return operator delete(block, std::align_val_t{cache_line});
    mark_unused(block);
    pool::return_block(block, pool::record_class_of(size), this_thread());
  }

  [[gnu::noinline]] static void* operator new(std::size_t size, std::align_val_t alignment) {
    const std::size_t prefix = prefix_for(alignment);
    auto* const record =
        static_cast<std::byte*>(::operator new(prefix + size, std::align_val_t{prefix})) + prefix;
    mark_unused(record);
    const spin_guard guard(large_.lock);
    large_.records.push_back(*::new (record - sizeof(list_node)) list_node);
    return record;
  }

  [[gnu::noinline]] static void operator delete(void* block, std::align_val_t alignment) noexcept {
    {
      const spin_guard guard(large_.lock);
      large_.records.erase(*(static_cast<list_node*>(block) - 1));
    }
    const std::size_t prefix = prefix_for(alignment);
    ::operator delete(static_cast<std::byte*>(block) - prefix, std::align_val_t{prefix});
  }

  /// Calls `fn(g, state, size)` for each launched goroutine of `owner`, which must be halted. The
  /// size is of the memory that stays mapped whatever becomes of the goroutine. It holds
  /// an allocator's lock, so `fn` may take no lock of the runtime's. A running or preempted
  /// goroutine may end at any moment, and nothing in its record may be read.
  template <class Fn>
  static void for_each(const g_owner& owner, Fn fn) {
    const auto visit_block = [&](void* block, std::size_t size) {
      auto* const g = static_cast<goroutine*>(block);
      const g_state state = peek(g, owner);
      if (state == g_state::waiting || state == g_state::runnable) {
        fn(*g, g->state.load(), size);
      } else if (state != g_state::created) {
        fn(*g, state, size);
      }
    };
    pool::for_each_record_block(visit_block);
    const spin_guard guard(large_.lock);
    for (list_node* at = large_.records.front(); at; at = large_.records.after(*at)) {
      visit_block(at + 1, 0);
    }
  }

  struct large_records {
    spin_lock lock;
    list<list_node> records;
  };

 private:
  static std::size_t prefix_for(std::align_val_t alignment) noexcept {
    return std::max(cache_line, static_cast<std::size_t>(alignment));
  }

  static void mark_unused(void* block) noexcept {
    static_cast<volatile std::uint8_t*>(block)[offsetof(goroutine, state)] = 0;
  }

  /// The block may be free, or another thread may be making or freeing a record in it, so these
  /// loads race by design. They do not mislead: `owner` is written before `state` leaves `created`,
  /// and a halted runtime's record is freed only while it reads as running or created.
  __attribute__((no_sanitize("address", "thread"), noinline)) static g_state peek(
      const goroutine* g, const g_owner& wanted) noexcept {
    g_owner* const volatile& owner = g->owner;
    const auto& state = reinterpret_cast<const volatile g_state&>(g->state);
    if (owner != &wanted) return g_state::created;
    load_barrier();
    const g_state seen = state;
    load_barrier();
    return owner == &wanted ? seen : g_state::created;
  }

  GORO_SHARED static large_records large_;
};

inline constinit registered_goroutine::large_records registered_goroutine::large_{};

}  // namespace goro::detail
