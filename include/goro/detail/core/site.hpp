// Where a goroutine was started, in the twelve bits that its record can spare.
#pragma once

#include <goro/detail/os/atomic.hpp>

#include <array>
#include <bit>
#include <source_location>

namespace goro::detail {

/// A `source_location` is one pointer to static data, which identifies it. 0 if it is empty.
inline std::uintptr_t identity_of(std::source_location where) noexcept {
  return std::bit_cast<std::uintptr_t>(where);
}

/// One of `2^bits` slots for an address.
inline std::size_t scatter(std::uintptr_t address, int bits) noexcept {
  return (address * 0x9e3779b97f4a7c15) >> (64 - bits);
}

/// A hash table that only grows, in which a site's number is its slot. What a slot points to is
/// constant, so nothing needs ordering.
class site_table {
 public:
  static constexpr int bits = 12;
  static constexpr std::uint16_t size = 1U << bits;
  static constexpr std::uint16_t unknown = size;  ///< For the sites that found the table full.

  std::uint16_t number_of(std::source_location where) noexcept {
    const auto home = static_cast<std::uint16_t>(scatter(identity_of(where), bits));
    return slots_[home].load(relaxed) == identity_of(where) ? home : probe(home, where);
  }

  [[nodiscard]] std::source_location at(std::uint16_t number) const noexcept {
    if (number >= size) return {};
    return std::bit_cast<std::source_location>(slots_[number].load(relaxed));
  }

 private:
  [[gnu::noinline]] std::uint16_t probe(std::uint16_t home, std::source_location where) noexcept {
    for (unsigned step = 0; step < 64; ++step) {
      const auto slot = static_cast<std::uint16_t>((home + step) % size);
      std::uintptr_t seen = slots_[slot].load(relaxed);
      if (seen == 0 && slots_[slot].compare_exchange_strong(seen, identity_of(where), relaxed)) {
        return slot;
      }
      if (seen == identity_of(where)) return slot;
    }
    return unknown;
  }

  std::array<atomic<std::uintptr_t>, size> slots_{};
};

GORO_SHARED inline constinit site_table the_sites;

/// A type of its own, so that no argument for a goroutine is mistaken for it.
struct call_site {
  explicit call_site(std::source_location at) noexcept : where(at) {}
  std::source_location where;
};

}  // namespace goro::detail

#define GORO_CALL_SITE \
  ::goro::detail::call_site site = ::goro::detail::call_site(std::source_location::current())

/// Defines `name(fn, args...)`, which calls `target(site, fn, args...)`. No default argument can
/// follow a pack, so each length has an overload. Past five arguments, the site is goro's own.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GORO_STARTER(Result, name, target)                                             \
  template <class Fn>                                                                  \
  Result name(Fn&& fn, GORO_CALL_SITE) {                                               \
    return target(site, std::forward<Fn>(fn));                                         \
  }                                                                                    \
  template <class Fn, class A>                                                         \
  Result name(Fn&& fn, A&& a, GORO_CALL_SITE) {                                        \
    return target(site, std::forward<Fn>(fn), std::forward<A>(a));                     \
  }                                                                                    \
  template <class Fn, class A, class B>                                                \
  Result name(Fn&& fn, A&& a, B&& b, GORO_CALL_SITE) {                                 \
    return target(site, std::forward<Fn>(fn), std::forward<A>(a), std::forward<B>(b)); \
  }                                                                                    \
  template <class Fn, class A, class B, class C>                                       \
  Result name(Fn&& fn, A&& a, B&& b, C&& c, GORO_CALL_SITE) {                          \
    return target(site, std::forward<Fn>(fn), std::forward<A>(a), std::forward<B>(b),  \
                  std::forward<C>(c));                                                 \
  }                                                                                    \
  template <class Fn, class A, class B, class C, class D>                              \
  Result name(Fn&& fn, A&& a, B&& b, C&& c, D&& d, GORO_CALL_SITE) {                   \
    return target(site, std::forward<Fn>(fn), std::forward<A>(a), std::forward<B>(b),  \
                  std::forward<C>(c), std::forward<D>(d));                             \
  }                                                                                    \
  template <class Fn, class A, class B, class C, class D, class E>                     \
  Result name(Fn&& fn, A&& a, B&& b, C&& c, D&& d, E&& e, GORO_CALL_SITE) {            \
    return target(site, std::forward<Fn>(fn), std::forward<A>(a), std::forward<B>(b),  \
                  std::forward<C>(c), std::forward<D>(d), std::forward<E>(e));         \
  }                                                                                    \
  template <class Fn, class... Args>                                                   \
    requires(sizeof...(Args) > 5)                                                      \
  Result name(Fn&& fn, Args&&... args) {                                               \
    return target(::goro::detail::call_site(std::source_location::current()),          \
                  std::forward<Fn>(fn), std::forward<Args>(args)...);                  \
  }
// NOLINTEND(bugprone-macro-parentheses)
