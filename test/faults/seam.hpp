// Included before anything else of goro's, this puts the shipping pool behind one whose every call
// can fail, and swaps the run queue for the same code with four slots. Each is read under another
// name first, so that the rest of goro, which includes it by path, finds it done.
#pragma once

#include <goro/detail/core/slab_source.hpp>

#include "injection.hpp"

#include <algorithm>
#include <cstring>

#define pool real_pool  // NOLINT(*-identifier-naming)
#include <goro/detail/core/pool.hpp>
#undef pool

namespace test {

/// No leak checker sees inside the pool.
inline std::atomic<long> the_blocks_in_use;

}  // namespace test

namespace goro::detail::pool {

using namespace real_pool;

template <class Take>
void* take_or_fail(Take take) {
  if (test::strikes(test::site::allocation)) throw std::bad_alloc();
  void* const block = take();
  test::the_blocks_in_use.fetch_add(1, relaxed);
  return block;
}

inline void* take_block(std::size_t size_class, std::size_t size, thread_state& thread) {
  return take_or_fail([&] { return real_pool::take_block(size_class, size, thread); });
}

inline void* allocate(std::size_t size, thread_state& thread = this_thread()) {
  return take_or_fail([&] { return real_pool::allocate(size, thread); });
}

inline void return_block(void* block, std::size_t size_class, thread_state& thread) noexcept {
  real_pool::return_block(block, size_class, thread);
  test::the_blocks_in_use.fetch_sub(1, relaxed);
}

inline void deallocate(void* block, std::size_t size) noexcept {
  real_pool::deallocate(block, size);
  test::the_blocks_in_use.fetch_sub(1, relaxed);
}

struct allocated : real_pool::allocated {
  using real_pool::allocated::operator new;
  using real_pool::allocated::operator delete;

  // NOLINTNEXTLINE(misc-new-delete-overloads): its partner is the sized delete
  static void* operator new(std::size_t size) { return allocate(size); }
  static void operator delete(void* block, std::size_t size) noexcept { deallocate(block, size); }
};

}  // namespace goro::detail::pool

#if __has_include("tiny_run_queue.hpp")  // The build makes it.
#define run_queue roomy_run_queue        // NOLINT(*-identifier-naming)
#include <goro/detail/sched/run_queue.hpp>
#undef run_queue
#include "tiny_run_queue.hpp"
#endif
