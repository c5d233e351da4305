// The allocator for frames, goroutine records and channels.
//
// A thread allocates from and frees to its own cache, with no atomics. Caches are filled and
// drained in batches from slabs, each of one block size and belonging to one arena. Threads are
// spread over the arenas, whose locks guard their slabs. An empty slab goes back to the source.
//
// A block whose size is a multiple of 64 is aligned to 64. That is what keeps over-aligned locals
// aligned, since a coroutine's allocator is told only the size.
#pragma once

#include <goro/detail/core/slab_source.hpp>

#include <algorithm>
#include <cstring>

namespace goro::detail::pool {

inline constexpr std::size_t largest_block = block_sizes * block_granule;

inline void poison([[maybe_unused]] void* block, [[maybe_unused]] std::size_t size) noexcept {
#if defined(GORO_ASAN)
  __asan_poison_memory_region(block, size);
#endif
}

inline void unpoison([[maybe_unused]] void* block, [[maybe_unused]] std::size_t size) noexcept {
#if defined(GORO_ASAN)
  __asan_unpoison_memory_region(block, size);
#endif
}

inline void push(free_block*& first, void* block, std::size_t size) noexcept {
  unpoison(block, sizeof(free_block));
  first = ::new (block) free_block{first};
  poison(block, size);
}

inline void* pop(free_block*& first, std::size_t size) noexcept {
  free_block* const block = first;
  unpoison(block, std::max(size, sizeof(free_block)));
  first = block->next;
  return block;
}

constexpr std::size_t class_of(std::size_t size) noexcept { return (size - 1) / block_granule; }
constexpr std::size_t record_class_of(std::size_t size) noexcept {
  return block_sizes + class_of(size);
}
constexpr bool holds_records(std::size_t size_class) noexcept { return size_class >= block_sizes; }
constexpr std::size_t size_of(std::size_t size_class) noexcept {
  return (size_class % block_sizes + 1) * block_granule;
}
constexpr int batch_of(std::size_t size_class) noexcept {
  return static_cast<int>(std::min<std::size_t>(64, 16384 / size_of(size_class)));
}

struct arena;

/// The header at the start of a slab. It is listed in its arena while it has a block to give.
struct alignas(cache_line) slab : list_node {
  arena* owner = nullptr;
  slab_source::chunk* home = nullptr;
  free_block* returned = nullptr;
  std::uint32_t untouched = sizeof(slab);  ///< The offset of the first block never handed out.
  std::uint16_t used = 0, size_class = 0;
  list_node among_records;

  [[nodiscard]] std::byte* memory() noexcept { return reinterpret_cast<std::byte*>(this); }

  static slab& of(void* block) noexcept {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(block) % slab_size;
    return *reinterpret_cast<slab*>(static_cast<std::byte*>(block) - offset);
  }
};

struct alignas(cache_line) arena {
  spin_lock lock;
  atomic<int> threads{0};  ///< Only a guide for `join_arena`.
  list<list_node> record_slabs;
  std::array<list<slab>, block_classes> open;
};

GORO_SHARED inline constinit std::array<arena, 64> the_arenas;

/// The first of those with the fewest threads. A new thread thus inherits the part-used slabs of
/// one that has ended, where taking turns would in time leave some in every arena.
inline unsigned join_arena() noexcept {
  for (int fewest = 0;; ++fewest) {
    for (unsigned index = 0; index < the_arenas.size(); ++index) {
      atomic<int>& threads = the_arenas[index].threads;
      int seen = threads.load(relaxed);
      if (seen <= fewest && threads.compare_exchange_strong(seen, seen + 1, relaxed)) return index;
    }
  }
}

/// Sends up to `count` cached blocks home, locking once for each run from one slab.
inline void drain(block_cache& cache, std::size_t size_class, int count) noexcept {
  const std::size_t size = size_of(size_class);
  while (cache.first && count > 0) {
    slab& from = slab::of(cache.first);
    {
      const spin_guard guard(from.owner->lock);
      for (; cache.first && count > 0 && &slab::of(cache.first) == &from; --count) {
        push(from.returned, pop(cache.first, size), size);
        --from.used;
        ++cache.room;
      }
      list<slab>& open = from.owner->open[size_class];
      if (!from.linked()) open.push_back(from);
      if (from.used > 0) continue;
      open.erase(from);
      from.owner->record_slabs.erase_if_linked(from.among_records);
    }
    the_slab_source.give_back({from.memory(), from.home});
  }
}

/// Empties the thread's caches, so that they keep no slab from going back to the system.
inline void drain_caches(thread_state& thread) noexcept {
  for (std::size_t size_class = 0; size_class < block_classes; ++size_class) {
    drain(thread.caches[size_class], size_class, 2 * batch_of(size_class));
  }
  thread.caches_overflowed = false;
}

/// Gives the thread an arena and room in its caches, until it exits.
[[gnu::cold]] inline void open_caches(thread_state& thread) noexcept {
  struct closer {
    ~closer() {
      thread_state& exiting = this_thread();
      drain_caches(exiting);
      exiting.caches.fill({});
      exiting.caches_closed = true;
      the_arenas[exiting.arena - 1].threads.fetch_sub(1, relaxed);
    }
  };
  static thread_local const closer at_exit;
  thread.arena = 1 + join_arena();
  for (std::size_t size_class = 0; size_class < block_classes; ++size_class) {
    thread.caches[size_class].room = 2 * batch_of(size_class);
  }
}

/// Moves up to `count` blocks to an empty cache, so that fresh ones are used in address order.
inline void fill(block_cache& cache, slab& from, std::size_t size, int count) noexcept {
  int taken = 0;
  for (; taken < count && from.returned; ++taken) push(cache.first, pop(from.returned, size), size);
  const std::size_t fresh =
      std::min(static_cast<std::size_t>(count - taken), (slab_size - from.untouched) / size);
  std::byte* const start = from.memory() + from.untouched;
  if (holds_records(from.size_class)) {
    unpoison(start, fresh * size);
    std::memset(start, 0, fresh * size);
  }
  for (std::size_t index = fresh; index-- > 0; ++taken) {
    push(cache.first, start + index * size, size);
  }
  from.untouched += static_cast<std::uint32_t>(fresh * size);
  from.used = static_cast<std::uint16_t>(from.used + taken);
  cache.room -= taken;
}

[[gnu::noinline]] inline void refill(thread_state& thread, std::size_t size_class) {
  if (thread.arena == 0) open_caches(thread);
  arena& mine = the_arenas[thread.arena - 1];
  const std::size_t size = size_of(size_class);
  for (slab* fresh = nullptr;;) {
    {
      const spin_guard guard(mine.lock, thread);
      list<slab>& open = mine.open[size_class];
      if (fresh) open.push_front(*fresh);
      if (fresh && holds_records(size_class)) mine.record_slabs.push_back(fresh->among_records);
      if (slab* const from = open.front()) {
        fill(thread.caches[size_class], *from, size,
             thread.caches_closed ? 1 : batch_of(size_class));
        if (!from->returned && from->untouched + size > slab_size) open.erase(*from);
        return;
      }
    }
    const slab_source::lot lot = the_slab_source.take();
    fresh = ::new (lot.memory) slab;
    fresh->owner = &mine;
    fresh->home = lot.home;
    fresh->size_class = static_cast<std::uint16_t>(size_class);
  }
}

[[gnu::noinline]] inline void overflow(thread_state& thread, std::size_t size_class) noexcept {
  block_cache& cache = thread.caches[size_class];
  if (thread.arena == 0) {
    open_caches(thread);
    --cache.room;
  } else {
    drain(cache, size_class, batch_of(size_class));
    thread.caches_overflowed = true;
  }
}

inline void* take_block(std::size_t size_class, std::size_t size, thread_state& thread) {
  block_cache& cache = thread.caches[size_class];
  if (!cache.first) [[unlikely]]
    refill(thread, size_class);
  ++cache.room;
  return pop(cache.first, size);
}

inline void return_block(void* block, std::size_t size_class, thread_state& thread) noexcept {
  block_cache& cache = thread.caches[size_class];
  push(cache.first, block, size_of(size_class));
  if (--cache.room < 0) [[unlikely]]
    overflow(thread, size_class);
}

inline void* allocate(std::size_t size, thread_state& thread = this_thread()) {
  if (size > largest_block) return ::operator new(size, std::align_val_t{cache_line});
  return take_block(class_of(size), size, thread);
}

inline void deallocate(void* block, std::size_t size) noexcept {
  if (size > largest_block) return ::operator delete(block, std::align_val_t{cache_line});
  return_block(block, class_of(size), this_thread());
}

/// Calls `fn(block, size)`, under its arena's lock, for every block that has held a record or may.
template <class Fn>
void for_each_record_block(Fn fn) {
  for (arena& each : the_arenas) {
    const spin_guard guard(each.lock);
    for (list_node* at = each.record_slabs.front(); at; at = each.record_slabs.after(*at)) {
      slab& records = slab::of(at);
      const std::size_t size = size_of(records.size_class);
      for (std::size_t offset = sizeof(slab); offset < records.untouched; offset += size) {
        fn(records.memory() + offset, size);
      }
    }
  }
}

/// A base for classes that `new` should take from the pool.
struct allocated {
  // NOLINTNEXTLINE(misc-new-delete-overloads): its partner is the sized delete
  static void* operator new(std::size_t size) { return allocate(size); }
  static void operator delete(void* block, std::size_t size) noexcept { deallocate(block, size); }

  static void* operator new(std::size_t size, std::align_val_t alignment) {
    return ::operator new(size, alignment);
  }
  static void operator delete(void* block, std::align_val_t alignment) noexcept {
    ::operator delete(block, alignment);
  }
};

}  // namespace goro::detail::pool
