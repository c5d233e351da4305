// A waiter is a G's place in one queue. It lives in the G's frame, and the queue's lock guards it.
//
// A G that waits in one queue only is exclusive: it holds that lock until it has suspended, so
// whoever unlinks the waiter owns the G. A G that waits in several places shares its claim word:
//
//   claimed    One waker won. The others pass over their waiters.
//   trial      The claim may yet be withdrawn, so the others wait to see.
//   parked     The G has suspended. Set by the scheduler loop.
//   released   The winner has dropped its locks and is finished with the G.
//
// Whoever sets the second of `parked` and `released` makes the G runnable. So a G never runs while
// its waker still touches the object, and the object may be destroyed as soon as the wait returns.
#pragma once

#include <goro/detail/core/goroutine.hpp>
#include <goro/detail/core/list.hpp>

namespace goro::detail {

namespace claim_bit {
inline constexpr std::uint8_t claimed = 1, trial = 2, parked = 4, released = 8;
}

enum class outcome : std::uint8_t {
  pending,
  done,
  closed,     ///< The channel was closed.
  retry,      ///< Something changed: poll again.
  cancelled,  ///< The G's scope ended, and the operation took no effect.
  threw,      ///< Polling threw, and the exception is in transit.
};

/// Tries to become the one waker of a G that waits in several places.
[[nodiscard, gnu::noinline]] inline bool claim_shared(
    goroutine& g, std::uint8_t bits = claim_bit::claimed) noexcept {
  backoff wait;
  for (std::uint8_t seen = g.claim.load(acquire);;) {
    if (seen & claim_bit::trial) {
      wait.pause();
      seen = g.claim.load(acquire);
    } else if (seen & claim_bit::claimed) {
      return false;
    } else if (g.claim.compare_exchange_weak(seen, seen | bits, acquire)) {
      return true;
    }
  }
}

struct waiter : list_node {
  constexpr waiter() noexcept : waiter(0) {}
  constexpr explicit waiter(std::uint32_t through) noexcept
      : g(nullptr), outcome(outcome::pending), exclusive(false), orphaned(0), handle(through) {}
  /// For an operation that reads none of the rest before it has been awaited or enlisted.
  waiter(unset_t, std::uint32_t through) noexcept : list_node(unset), handle(through) {}
  /// Only one that is not waiting is ever copied, so there is little to copy.
  constexpr waiter(const waiter& other) noexcept : waiter(other.handle) {}
  waiter& operator=(const waiter& other) noexcept {  // NOLINT(*-self-assignment)
    handle = other.handle;
    return *this;
  }
  ~waiter() = default;

  goroutine* g;
  detail::outcome outcome;
  bool exclusive;

  // For a dump or a shutdown.
  /// Its object was destroyed while it waited. Padding here would split one store into three.
  std::uint16_t orphaned;
  std::uint32_t handle;  ///< The low half of the address of the handle that it waits through.

  /// Tries to become the one waker of this waiter's G. Acquires the G's writes before it waited.
  [[nodiscard]] bool claim(std::uint8_t bits = claim_bit::claimed) const noexcept {
    if (GORO_USUALLY(g->owner) && GORO_RARELY(g->owner->stopped.load(relaxed))) [[unlikely]]
      return false;
    return GORO_USUALLY(exclusive) || claim_shared(*g, bits);
  }
};

/// The loop's half of the handshake. False if the G is already free to run again.
inline bool finish_parking(goroutine& g) noexcept {
  return (g.claim.fetch_or(claim_bit::parked, acq_rel) & claim_bit::released) == 0;
}

/// The waker's half. True if the waker must make the G runnable.
inline bool finish_waking(goroutine& g) noexcept {
  return (g.claim.load(acquire) & claim_bit::parked) != 0 ||
         (g.claim.fetch_or(claim_bit::released, acq_rel) & claim_bit::parked) != 0;
}

/// Claims a waiter that is in no queue, and adds its G to `woken`.
inline bool wake(waiter& sleeper, outcome how, g_list& woken) noexcept {
  if (!sleeper.claim()) return false;
  sleeper.outcome = how;
  woken.push(*sleeper.g);
  return true;
}

/// A FIFO of waiters. Claimed Gs are gathered in a list, to be made runnable after the unlock.
class wait_queue : public list<waiter> {
 public:
  /// Wakes the first waiter that can be claimed, if any.
  bool wake_one(outcome how, g_list& woken) noexcept {
    while (waiter* const first = pop_front()) {
      if (wake(*first, how, woken)) return true;
    }
    return false;
  }

  void wake_all(outcome how, g_list& woken) noexcept {
    while (wake_one(how, woken)) {}
  }

  /// For the destructor of an object that a dump or a shutdown would otherwise go on to use.
  void orphan_all() noexcept {
    for (waiter* at = front(); at; at = after(*at)) at->orphaned = 1;
  }

  /// As `wake_one`, and calls `transfer(waiter)` once it is claimed. If that throws, the waiter
  /// stays where it was.
  template <class Transfer>
  bool serve_one(g_list& woken, Transfer transfer) {
    constexpr bool sure = std::is_nothrow_invocable_v<Transfer, waiter&>;
    while (waiter* const first = pop_front()) {
      if (!first->claim(sure ? claim_bit::claimed : claim_bit::claimed | claim_bit::trial))
        continue;
      if constexpr (sure) {
        transfer(*first);
      } else {
        transfer_on_trial(*first, transfer);
      }
      first->outcome = outcome::done;
      woken.push(*first->g);
      return true;
    }
    return false;
  }

 private:
  template <class Transfer>
  void transfer_on_trial(waiter& first, Transfer& transfer) {
    try {
      transfer(first);
    } catch (...) {
      push_front(first);
      first.g->claim.fetch_and(claim_bit::parked);
      throw;
    }
    first.g->claim.fetch_and(claim_bit::parked | claim_bit::claimed);
  }
};

}  // namespace goro::detail
