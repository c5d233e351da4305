// The two containers that dumps, traces and simulations work in. Every program compiles
// those, and `std::vector`, `std::unordered_map` and `std::sort` cost it some hundred functions for
// each type that they are given.
#pragma once

#include <goro/detail/core/site.hpp>

#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>

namespace goro::detail {

/// Moves the first `used` bytes of `block`, which may be null, to a new one.
[[gnu::cold, gnu::noinline]] inline void* move_block(void* block, std::size_t used,
                                                     std::size_t size) {
  void* const fresh = ::operator new(size);
  if (block) std::memcpy(fresh, block, used);
  ::operator delete(block);
  return fresh;
}

/// A growing array of plain values.
template <class T>
class pile {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  pile() = default;
  pile(const pile&) = delete;
  pile& operator=(const pile&) = delete;
  ~pile() { ::operator delete(block()); }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] T* begin() const noexcept { return items_; }
  [[nodiscard]] T* end() const noexcept { return items_ + size_; }
  T& operator[](std::size_t index) const noexcept { return items_[index]; }

  [[gnu::noinline]] void push(T item) {
    if (size_ == room_) {
      const std::size_t room = 2 * room_ + 16;
      items_ = static_cast<T*>(move_block(block(), size_ * stride, room * stride));
      room_ = room;
    }
    items_[size_++] = item;
  }

  void shrink_to(std::size_t size) noexcept { size_ = size; }

  /// `Order(a, b)` is below zero if `a` comes first, and above if `b` does.
  template <int (*Order)(const T&, const T&) noexcept>
  void sort() noexcept {
    if (size_ == 0) return;
    std::qsort(block(), size_, stride, [](const void* a, const void* b) {
      return Order(*static_cast<const T*>(a), *static_cast<const T*>(b));
    });
  }

 private:
  static constexpr std::size_t stride = sizeof(T);  // NOLINT(bugprone-sizeof-expression): any T

  [[nodiscard]] void* block() const noexcept { return static_cast<void*>(items_); }

  T* items_ = nullptr;
  std::size_t size_ = 0, room_ = 0;
};

template <class T>
constexpr int order_of(T a, T b) noexcept {
  return a < b ? -1 : static_cast<int>(b < a);
}

inline std::uintptr_t address_of(const void* object) noexcept {
  return reinterpret_cast<std::uintptr_t>(object);
}

/// A number for each key, which is 0 until it is set.
class number_map {
 public:
  number_map() = default;
  number_map(const number_map&) = delete;
  number_map& operator=(const number_map&) = delete;
  ~number_map() { delete[] slots_; }

  /// The reference lasts until the next call.
  [[gnu::noinline]] std::size_t& operator[](std::uintptr_t key) {
    if (2 * used_ >= room_) grow();
    slot& found = slot_for(key);
    if (!found.used) {
      found = {key, 0, true};
      ++used_;
    }
    return found.number;
  }

 private:
  struct slot {
    std::uintptr_t key;
    std::size_t number;
    bool used;
  };

  slot& slot_for(std::uintptr_t key) noexcept {
    std::size_t at = scatter(key, std::countr_zero(room_));
    while (slots_[at].used && slots_[at].key != key) at = (at + 1) & (room_ - 1);
    return slots_[at];
  }

  [[gnu::cold]] void grow() {
    const std::size_t had = room_, room = had == 0 ? 16 : 2 * had;
    slot* const old = slots_;
    slots_ = new slot[room]();
    room_ = room;
    for (std::size_t at = 0; at < had; ++at) {
      if (old[at].used) slot_for(old[at].key) = old[at];
    }
    delete[] old;
  }

  slot* slots_ = nullptr;
  std::size_t used_ = 0, room_ = 0;  ///< The room is a power of two.
};

}  // namespace goro::detail
