// What check_models.py puts under the shipping headers in place of the machine: Relacy's atomics
// and threads, and a clock that ticks when it is read.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <source_location>
#include <string_view>

// These and not relacy.hpp, which redefines `new`, `errno` and the memory orders.
// clang-format off
#include <relacy/base.hpp>
#include <relacy/context.hpp>
#include <relacy/context_base_impl.hpp>
#include <relacy/backoff.hpp>
#include <relacy/atomic_fence.hpp>
#include <relacy/atomic.hpp>
#include <relacy/var.hpp>
#include <relacy/test_suite.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/event.hpp>
#include <relacy/stdlib/semaphore.hpp>
// clang-format on

namespace model {

using place = std::source_location;

/// The line whose orderings and barriers are taken away, to show that a model depends on them.
inline std::string_view weakened_file;
inline unsigned weakened_line = 0;

inline bool is_weakened(place at) {
  return at.line() == weakened_line && std::string_view(at.file_name()).ends_with(weakened_file);
}

inline rl::debug_info info(place at = place::current()) {
  return {at.function_name(), at.file_name(), at.line()};
}

inline rl::memory_order order(std::memory_order given, place at) {
  if (is_weakened(at)) return rl::mo_relaxed;
  switch (given) {
    case std::memory_order_relaxed: return rl::mo_relaxed;
    case std::memory_order_acquire: return rl::mo_acquire;
    case std::memory_order_release: return rl::mo_release;
    case std::memory_order_acq_rel: return rl::mo_acq_rel;
    default: return rl::mo_seq_cst;
  }
}

/// It holds any value as an integer. One made outside a simulation, such as a global serial number,
/// can only be read or added to, and keeps its first value.
template <class T>
class atomic {
  using memory_order = std::memory_order;
  static constexpr memory_order seq_cst = std::memory_order_seq_cst;

 public:
  atomic(T value = {}) : first_(value) {
    if (rl::is_ctx()) cell_.emplace().store(to_bits(value), rl::mo_relaxed, info());
  }

  [[nodiscard]] T load(memory_order how = seq_cst, place at = place::current()) const {
    return cell_ ? from_bits(cell_->load(order(how, at), info(at))) : first_;
  }
  operator T() const { return load(); }

  void store(T value, memory_order how = seq_cst, place at = place::current()) {
    cell_->store(to_bits(value), order(how, at), info(at));
  }
  T exchange(T value, memory_order how = seq_cst, place at = place::current()) {
    return from_bits(cell_->exchange(to_bits(value), order(how, at), info(at)));
  }

  bool compare_exchange_strong(T& expected, T value, memory_order how = seq_cst,
                               std::optional<memory_order> = {}, place at = place::current()) {
    std::uint64_t seen = to_bits(expected);
    const bool won = cell_->compare_exchange_strong(seen, to_bits(value), order(how, at), info(at));
    expected = from_bits(seen);
    return won;
  }
  bool compare_exchange_weak(T& expected, T value, memory_order how = seq_cst,
                             std::optional<memory_order> = {}, place at = place::current()) {
    return compare_exchange_strong(expected, value, how, {}, at);
  }

  T fetch_add(T amount, memory_order how = seq_cst, place at = place::current()) {
    if (!cell_) return first_;
    return from_bits(cell_->fetch_add(to_bits(amount), order(how, at), info(at)));
  }
  T fetch_sub(T amount, memory_order how = seq_cst, place at = place::current()) {
    return from_bits(cell_->fetch_sub(to_bits(amount), order(how, at), info(at)));
  }
  T fetch_or(T bits, memory_order how = seq_cst, place at = place::current()) {
    return from_bits(cell_->fetch_or(to_bits(bits), order(how, at), info(at)));
  }
  T fetch_and(T bits, memory_order how = seq_cst, place at = place::current()) {
    return from_bits(cell_->fetch_and(to_bits(bits), order(how, at), info(at)));
  }

 private:
  // NOLINTBEGIN(*-casting, *-int-to-ptr, *-cstyle-cast): it serves pointers and numbers alike
  static std::uint64_t to_bits(T value) { return (std::uint64_t)value; }
  static T from_bits(std::uint64_t bits) { return (T)bits; }
  // NOLINTEND(*-casting, *-int-to-ptr, *-cstyle-cast)

  T first_;
  std::optional<rl::atomic<std::uint64_t>> cell_;
};

/// A light and a heavy barrier together order what two full fences do.
inline void barrier(place at = place::current()) {
  if (!is_weakened(at)) rl::atomic_thread_fence(rl::mo_seq_cst, info(at));
}

inline void yield() { rl::yield(1, info()); }

inline std::int64_t time = 0;
inline std::int64_t now() { return time += 2000; }

/// Stands for writing to a reactor's eventfd.
void notify(const void* reactor);

}  // namespace model
