// Biased locking: while nobody else wants a lock, the M that uses it takes it without an atomic.
//
// Each working M has a slot, with a token. A lock that carries the token is biased to that M, which
// holds it by naming it in the slot. Another thread takes the real lock and then revokes the token:
//
//   owner:    held = lock      light_barrier   go on only if the token still stands
//   revoker:  token = revoked  heavy_barrier   wait until held != lock
//
// That one barrier ends all of the M's biases. The M then goes without for a while, which bounds
// the barriers in the whole process to about one a millisecond, however the program shares.
#pragma once

#include <goro/base/config.hpp>
#include <goro/detail/os/atomic.hpp>

#include <array>

namespace goro::detail {

/// The low byte is a slot's index. The high byte counts its renewals, and is never 0.
using bias_token = std::uint16_t;

class alignas(cache_line) bias_slot {
 public:
  /// No lock carries it, since slot 0 is for the threads that have none.
  static constexpr bias_token revoked = 0xff00;

  static constexpr std::uint8_t index_of(bias_token token) noexcept {
    return static_cast<std::uint8_t>(token);
  }

  // For the owner.

  [[nodiscard]] bias_token token() const noexcept { return token_.load(relaxed); }
  [[nodiscard]] std::uint8_t index() const noexcept { return index_; }

  /// Takes a lock that carries `bias`, if that is its token. It holds one at a time this way.
  bool enter(const void* lock, bias_token bias) noexcept {
    if (GORO_RARELY(bias != token()) || GORO_RARELY(held_.load(relaxed))) return false;
    held_.store(lock, release);
    light_barrier();
    if (GORO_USUALLY(bias == token())) return true;
    leave();
    return false;
  }

  /// Every store to `held_` releases the earlier critical sections to `is_holding`.
  void leave() noexcept { held_.store(nullptr, release); }

  /// Issues a new token, once the last has been revoked for `rest`.
  void renew(nanos time, nanos rest) noexcept {
    if (index_ == 0 || token() != revoked || live_.load() != 0) return;
    if (renew_at_ == never) renew_at_ = time + rest;
    if (time < renew_at_) return;
    renew_at_ = never;
    renewals_ = static_cast<std::uint8_t>(renewals_ % 255 + 1);
    const auto fresh = static_cast<bias_token>(renewals_ << 8 | index_);
    live_.store(fresh);
    token_.store(fresh);
  }

  bool claim(std::uint8_t position) noexcept {
    if (claimed_.load(relaxed) || claimed_.exchange(true, acquire)) return false;
    index_ = position;
    return true;
  }

  /// Its token stays for the next claimant, who acquires this release.
  void give_up() noexcept {
    if (index_ != 0) claimed_.store(false, release);
  }

  // For the holder of a real lock, who has just cleared `bias` from it. A token that is issued
  // again after that does no harm, as its owner then finds the lock unbiased.

  void revoke(bias_token bias) noexcept {
    if (live_.load() != bias) return;
    const bool first = token_.compare_exchange_strong(bias, revoked);
    heavy_barrier();
    if (first) live_.store(0);
  }

  [[nodiscard]] bool is_holding(const void* lock) const noexcept {
    return held_.load(acquire) == lock;
  }

 private:
  atomic<const void*> held_{nullptr};
  atomic<bias_token> token_{revoked};
  atomic<bias_token> live_{0};  ///< The token, until the barrier that revokes it is over.
  atomic<bool> claimed_{false};
  std::uint8_t index_ = 0, renewals_ = 0;
  nanos renew_at_ = 0;
};

GORO_SHARED inline constinit std::array<bias_slot, 256> the_bias_slots;

/// Slot 0 if all are taken.
inline bias_slot& claim_bias_slot() noexcept {
  for (std::size_t index = 1; index < the_bias_slots.size(); ++index) {
    if (the_bias_slots[index].claim(static_cast<std::uint8_t>(index))) return the_bias_slots[index];
  }
  return the_bias_slots[0];
}

}  // namespace goro::detail
