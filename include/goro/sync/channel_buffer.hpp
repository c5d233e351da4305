// A channel's FIFO of values. A bounded one is a ring in one allocation. An unbounded one is a
// chain of segments, so it never moves a value to grow, and its memory follows its contents.
#pragma once

#include <goro/detail/core/pool.hpp>

#include <limits>

namespace goro::detail {

inline constexpr std::size_t no_bound = std::numeric_limits<std::size_t>::max();

template <class T>
inline constexpr bool moves_as_bytes =
    std::is_trivially_copyable_v<T> && std::is_trivially_move_constructible_v<T>;

template <class T>
void move_into(void* place, T& value) {
  if constexpr (moves_as_bytes<T>) {
    std::size_t size = std::is_empty_v<T> ? 0 : sizeof(T);
    // Knowing the size, GCC copies a large value inline, at half the speed of the C library.
    if constexpr (sizeof(T) > 4 * cache_line) asm("" : "+r"(size));
    std::memcpy(place, static_cast<const void*>(std::addressof(value)), size);
  } else {
    ::new (place) T(std::move(value));
  }
}

template <class T>
class channel_buffer {
 public:
  static constexpr std::size_t largest = (std::size_t{1} << 46) / sizeof(T);

  explicit channel_buffer(std::size_t capacity) : capacity_(capacity) {
    if (capacity_ != 0 && capacity_ != no_bound) add_segment();
  }
  channel_buffer(const channel_buffer&) = delete;
  channel_buffer& operator=(const channel_buffer&) = delete;
  ~channel_buffer() {
    if constexpr (!std::is_trivially_destructible_v<T>) {
      while (!empty()) {
        front();
        pop();
      }
    }
    while (first_) free_first_segment();
  }

  // Without the channel's lock, these are hints.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] bool full() const noexcept { return size_ == capacity_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }

  /// It is not full. Only `T`'s move, or growing an unbounded one, can throw.
  void push(T&& value) {
    if (write_ == write_end_) [[unlikely]]
      advance_writer();
    move_into(static_cast<void*>(write_), value);
    ++write_;
    size_ += 1;
  }

  /// It is not empty.
  T& front() noexcept {
    if (read_ == read_end_) [[unlikely]]
      advance_reader();
    return *read_;
  }

  /// Follows a call of `front`.
  void pop() noexcept {
    std::destroy_at(read_++);
    size_ -= 1;
  }

 private:
  struct alignas(std::max(alignof(T), alignof(void*))) segment {
    segment* next;
    T* values() noexcept { return reinterpret_cast<T*>(this + 1); }
  };

  // The pool aligns a block to 64 when its size is a multiple of that.
  static constexpr bool pooled = alignof(T) <= block_granule || alignof(T) == cache_line;
  static constexpr std::size_t unbounded_slots = std::max<std::size_t>(8, 1000 / sizeof(T));

  [[nodiscard]] std::size_t slots() const noexcept {
    return capacity_ == no_bound ? unbounded_slots : capacity_;
  }
  [[nodiscard]] std::size_t segment_bytes() const noexcept {
    return sizeof(segment) + slots() * sizeof(T);
  }

  void add_segment() {
    void* const memory = pooled ? pool::allocate(segment_bytes())
                                : ::operator new(segment_bytes(), std::align_val_t{alignof(T)});
    auto* const fresh = ::new (memory) segment{nullptr};
    write_ = fresh->values();
    write_end_ = write_ + slots();
    if (first_) {
      last_->next = fresh;
    } else {
      first_ = fresh;
      read_ = write_;
      read_end_ = write_end_;
    }
    last_ = fresh;
  }

  void free_first_segment() noexcept {
    segment* const spent = std::exchange(first_, first_->next);
    if constexpr (pooled) {
      pool::deallocate(spent, segment_bytes());
    } else {
      ::operator delete(spent, std::align_val_t{alignof(T)});
    }
  }

  [[gnu::noinline]] void advance_writer() {
    if (capacity_ == no_bound) return add_segment();
    write_ = first_->values();
  }

  [[gnu::noinline]] void advance_reader() noexcept {
    if (capacity_ == no_bound) free_first_segment();
    read_ = first_->values();
    read_end_ = read_ + slots();
  }

  hint<std::size_t> size_;
  const std::size_t capacity_;
  T* read_ = nullptr;
  T* write_ = nullptr;
  T* read_end_ = nullptr;
  T* write_end_ = nullptr;
  segment* first_ = nullptr;
  segment* last_ = nullptr;
};

}  // namespace goro::detail
