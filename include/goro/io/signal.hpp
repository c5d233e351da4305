// Waiting for signals. Both handles are cheap to copy, and may be made outside a runtime.
#pragma once

#include <goro/io/signal_hub.hpp>
#include <goro/sync/context.hpp>

#include <cstring>

namespace goro {
namespace detail {

/// The hub's lock guards it.
struct signal_inbox : signal_subscriber, counted {
  explicit signal_inbox(signal_mask signals) {
    wanted = signals;
    deliver = [](signal_subscriber& self, int signal, g_list& woken) noexcept {
      auto& inbox = static_cast<signal_inbox&>(self);
      inbox.unread |= signal_mask{1} << (signal - 1);
      inbox.waiters.wake_all(outcome::retry, woken);
    };
    signal_hub::instance().subscribe(*this);
  }
  signal_inbox(const signal_inbox&) = delete;
  signal_inbox& operator=(const signal_inbox&) = delete;
  ~signal_inbox() { stop(); }

  void stop() noexcept {
    signal_hub::instance().unsubscribe(*this);
    waking woken;
    const spin_guard guard(signal_hub::instance().lock);
    stopped = true;
    waiters.wake_all(outcome::retry, woken);
  }

  signal_mask unread = 0;
  bool stopped = false;
  wait_queue waiters;
};

class [[GORO_AWAITABLE]] signal_wait : public operation, public selectable<signal_wait> {
 public:
  static constexpr const char* waits_for = "a signal";
  static constexpr bool retries = true;

  explicit signal_wait(shared<signal_inbox> inbox) noexcept : inbox_(std::move(inbox)) {}

  static spin_lock* lock() noexcept { return &signal_hub::instance().lock; }

  detail::outcome poll(g_list&) noexcept {
    if (!inbox_) return outcome::closed;
    if (inbox_->unread == 0) return inbox_->stopped ? outcome::closed : outcome::pending;
    signal_ = lowest_signal(inbox_->unread);
    inbox_->unread &= inbox_->unread - 1;
    return outcome::done;
  }

  void enlist() noexcept { inbox_->waiters.push_back(*this); }
  void delist(g_list&) noexcept { inbox_->waiters.erase_if_linked(*this); }

  [[nodiscard]] std::optional<int> result() const noexcept {
    return outcome == outcome::closed ? std::nullopt : std::optional(signal_);
  }
  [[nodiscard]] goro::result<int> flat_result() const noexcept {
    if (outcome == outcome::closed) return errc::closed;
    return signal_;
  }

 private:
  shared<signal_inbox> inbox_;
  int signal_ = 0;
};

class GORO_SHARED signal_error_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "signal"; }
  [[nodiscard]] std::string message(int signal) const override {
    return std::string("signal received: ") + strsignal(signal);  // NOLINT(*-mt-unsafe)
  }
};

GORO_SHARED inline const signal_error_category the_signal_category;

struct signalled_context final : context_state, signal_subscriber {
  signalled_context(shared<context_state> above, signal_mask signals)
      : context_state(std::move(above)) {
    wanted = signals;
    deliver = [](signal_subscriber& self, int signal, g_list& woken) noexcept {
      static_cast<signalled_context&>(self).cancel(cancel_reason::cancelled,
                                                   {signal, the_signal_category}, woken);
    };
    signal_hub::instance().subscribe(*this);
  }
  ~signalled_context() override { signal_hub::instance().unsubscribe(*this); }
};

}  // namespace detail

/// Catches some signals until it is stopped or its last copy is dropped. Every set that names a
/// signal receives it. One that comes again before it has been received counts once.
class signal_set {
 public:
  template <std::same_as<int>... More>
  explicit signal_set(int signal, More... more)
      : inbox_(new detail::signal_inbox(
            (detail::mask_of_catchable(signal) | ... | detail::mask_of_catchable(more)))) {}

  /// Waits for a signal and gives its number, as a channel's `recv` does: in a `std::optional` that
  /// is empty once the set is stopped and drained.
  detail::signal_wait recv() const noexcept { return detail::signal_wait(inbox_); }

  /// Gives the signals their former actions back, unless another set or context names them.
  void stop() const noexcept {
    if (inbox_) inbox_->stop();
  }

 private:
  detail::shared<detail::signal_inbox> inbox_;
};

/// A context that is cancelled by the first of some signals. Its `cause()` names the signal, and
/// has its number as `value()`. The signals stay caught until `cancel`, or until the last copy is
/// dropped.
class signal_context : public context {
 public:
  template <std::same_as<int>... More>
  explicit signal_context(int signal, More... more) : signal_context(context(), signal, more...) {}

  template <std::same_as<int>... More>
  signal_context(const context& parent, int signal, More... more)
      : context(new detail::signalled_context(
            parent.state(),
            (detail::mask_of_catchable(signal) | ... | detail::mask_of_catchable(more)))) {}

  /// Ends it, if no signal has, and gives the signals their former actions back. Call it when a
  /// shutdown begins to let a second Ctrl-C end the program at once.
  void cancel() const noexcept {
    if (!state()) return;
    detail::signal_hub::instance().unsubscribe(static_cast<detail::signalled_context&>(*state()));
    detail::cancel_now(*state());
  }
};

}  // namespace goro
