// Hands out 64 KB slabs cut from 2 MB chunks, and gives the pages of free ones back to the system.
//
// A free slab is warm while its pages are resident and cold otherwise. Warm slabs are reused first.
// Past `warm_limit`, the chunk that was freed into longest ago is cooled. Address space is kept.
#pragma once

#include <goro/detail/core/list.hpp>
#include <goro/detail/core/owned.hpp>
#include <goro/detail/core/spin_lock.hpp>

#include <sys/mman.h>

#include <bit>
#include <memory>
#include <new>
#include <utility>

#if defined(GORO_ASAN)
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#endif

namespace goro::detail {

inline constexpr std::size_t slab_size = std::size_t{64} << 10;

class slab_source {
 public:
  struct chunk;

  /// A slab's memory, aligned to its size, and the chunk to give it back to.
  struct lot {
    std::byte* memory;
    chunk* home;
  };

  struct chunk {
    struct link : list_node {
      chunk* owner = nullptr;
      std::uint32_t slabs = 0;  ///< One bit for each. The link is listed while any is set.
    };
    std::byte* memory = nullptr;
    link warm, cold;
    chunk* older = nullptr;
  };

  lot take() {
    for (;;) {
      {
        const spin_guard guard(lock_);
        if (!warm_.empty()) {
          --warm_count_;
          return take_from(warm_);
        }
        if (!cold_.empty()) {
          resident_count_ += 1;
          return take_from(cold_);
        }
      }
      add_chunk();
    }
  }

  void give_back(lot slab) noexcept {
    const runtime_section section;
    chunk* stale = nullptr;
    std::uint32_t stale_slabs = 0;
    {
      const spin_guard guard(lock_);
      const auto index = static_cast<std::size_t>(slab.memory - slab.home->memory) / slab_size;
      add(warm_, slab.home->warm, std::uint32_t{1} << index);
      if (++warm_count_ <= warm_limit) return;
      stale = warm_.back()->owner;
      warm_.erase(stale->warm);
      stale_slabs = std::exchange(stale->warm.slabs, 0);
      warm_count_ -= std::popcount(stale_slabs);
    }
    drop_pages(*stale, stale_slabs);
    const spin_guard guard(lock_);
    add(cold_, stale->cold, stale_slabs);
    resident_count_ -= std::popcount(stale_slabs);
  }

  /// The slabs that are in use or warm.
  [[nodiscard]] std::size_t resident_bytes() const noexcept {
    return static_cast<std::size_t>(int{resident_count_}) * slab_size;
  }

 private:
  static constexpr std::size_t chunk_size = 32 * slab_size;
  static constexpr int warm_limit = (std::size_t{8} << 20) / slab_size;

  static lot take_from(list<chunk::link>& chunks) noexcept {
    chunk::link& link = *chunks.front();
    const auto index = static_cast<std::size_t>(std::countr_zero(link.slabs));
    link.slabs &= link.slabs - 1;
    if (link.slabs == 0) chunks.erase(link);
    return {link.owner->memory + index * slab_size, link.owner};
  }

  static void add(list<chunk::link>& chunks, chunk::link& link, std::uint32_t slabs) noexcept {
    chunks.erase_if_linked(link);
    chunks.push_front(link);
    link.slabs |= slabs;
  }

  static void drop_pages(const chunk& stale, std::uint64_t slabs) noexcept {
    while (slabs != 0) {
      const auto first = static_cast<std::size_t>(std::countr_zero(slabs));
      const auto count = static_cast<std::size_t>(std::countr_one(slabs >> first));
      madvise(stale.memory + first * slab_size, count * slab_size, MADV_DONTNEED);
      slabs &= ~std::uint64_t{0} << (first + count);
    }
  }

  static std::byte* map_aligned() {
    std::size_t space = 2 * chunk_size;
    void* const start =
        mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    void* aligned = start;
    auto* const memory =
        static_cast<std::byte*>(std::align(chunk_size, chunk_size, aligned, space));
    if (aligned != start) munmap(start, 2 * chunk_size - space);
    munmap(memory + chunk_size, space - chunk_size);
    return memory;
  }

  [[gnu::cold]] void add_chunk() {
    owned<chunk> fresh(new chunk);
    std::byte* const memory = fresh->memory = map_aligned();
    fresh->warm.owner = fresh->cold.owner = fresh.get();
#if defined(GORO_ASAN)
    __lsan_register_root_region(memory, chunk_size);
#endif
    // A huge page halves the cost of first touch, but a small program should not pay for one.
    if (newest_ != nullptr) madvise(memory, chunk_size, MADV_HUGEPAGE);
    const spin_guard guard(lock_);
    add(cold_, fresh->cold, ~std::uint32_t{0});
    fresh->older = newest_;
    newest_ = fresh.release();
  }

  spin_lock lock_;
  list<chunk::link> warm_, cold_;
  int warm_count_ = 0;
  hint<int> resident_count_;
  hint<chunk*> newest_;
};

GORO_SHARED inline constinit slab_source the_slab_source;

}  // namespace goro::detail
