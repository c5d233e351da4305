// A channel, and sending and receiving as operations.
//
// The lock guards everything. Receivers wait only while the buffer is empty, and senders only while
// it is full. A waker moves the value itself, so a woken goroutine has nothing left to do, and no
// later arrival can overtake it. If moving a value throws, the value stays where it was.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/sync/channel_buffer.hpp>
#include <goro/sync/selectable.hpp>

namespace goro::detail {

template <class T>
struct channel : pool::allocated, counted {
  explicit channel(std::size_t capacity) : buffer(capacity) {}
  channel(const channel&) = delete;
  channel& operator=(const channel&) = delete;
  ~channel() {
    receivers.orphan_all();
    senders.orphan_all();
  }

  spin_lock lock;
  hint<bool> closed;
  wait_queue receivers, senders;
  channel_buffer<T> buffer;

  /// False if it was closed already.
  bool close() noexcept {
    waking woken;
    const operation_guard guard(&lock);
    if (closed) return false;
    closed = true;
    receivers.wake_all(outcome::closed, woken);
    senders.wake_all(outcome::closed, woken);
    return true;
  }
};

/// A channel as one of its handles sees it.
template <class T>
struct channel_view {
  channel_view(const shared<channel<T>>& from) noexcept
      : state(from.get()),
        handle(static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(&from))) {}

  channel<T>* state;
  std::uint32_t handle;
};

template <class T>
void describe_channel(const channel<T>* state, const waiter& through, wait_target& to) noexcept {
  to.is_channel = true;
  to.object = state;
  to.handle = through.handle;
  if (state && !to.destroyed) to.references = state->references();
}

template <class T>
inline constexpr bool moves_surely = std::is_nothrow_move_constructible_v<T>;

template <class T>
struct sender : operation {
  explicit sender(std::uint32_t through) noexcept : operation(unset, through) {}
  sender(const sender& other) noexcept : sender(other.handle) {}
  sender& operator=(const sender& other) noexcept {  // NOLINT(*-self-assignment)
    handle = other.handle;
    return *this;
  }
  ~sender() = default;

  T* offered;  ///< Set as it enlists.
};

/// Waits for a value. Gives none once the channel is closed and drained. A null channel is nil.
template <class T>
class [[GORO_AWAITABLE]] receive : public operation, public selectable<receive<T>> {
 public:
  static constexpr const char* waits_for = "a receive from a channel";
  explicit receive(channel_view<T> from) noexcept
      : operation(unset, from.handle), channel_(from.state) {}
  receive(const receive& other) noexcept
      : operation(unset, other.handle), channel_(other.channel_) {}
  receive& operator=(const receive& other) noexcept {  // NOLINT(*-self-assignment)
    handle = other.handle;
    channel_ = other.channel_;
    return *this;
  }
  ~receive() = default;

  [[nodiscard]] spin_lock* lock() const noexcept { return channel_ ? &channel_->lock : nullptr; }

  [[nodiscard]] bool ready() const noexcept {
    return channel_ &&
           (!channel_->buffer.empty() || !channel_->senders.empty() || channel_->closed);
  }

  GORO_STEP detail::outcome poll(g_list& woken) noexcept(moves_surely<T>) {
    if (!channel_) [[unlikely]]
      return outcome::pending;
    channel<T>& c = *channel_;
    if (!c.buffer.empty()) {
      deliver(c.buffer.front());
      c.buffer.pop();
      if (!c.senders.empty()) refill(c, woken);
      return outcome::done;
    }
    const auto take = [&](waiter& from) noexcept(moves_surely<T>) { deliver(offer_of(from)); };
    if (c.senders.serve_one(woken, take)) return outcome::done;
    return c.closed ? outcome::closed : outcome::pending;
  }

  void enlist() noexcept {
    if (channel_) [[likely]]
      channel_->receivers.push_back(*this);
  }
  void delist(g_list&) noexcept {
    if (channel_) channel_->receivers.erase_if_linked(*this);
  }

  void describe(wait_target& to) const noexcept { describe_channel(channel_, *this, to); }

  std::optional<T> result() noexcept(moves_surely<T>) {
    if (outcome == outcome::closed) return std::nullopt;
    return std::optional<T>(std::in_place, take());
  }

  goro::result<T> flat_result() {
    if (outcome == outcome::closed) return errc::closed;
    return goro::result<T>(std::in_place, take());
  }

  void deliver(T& value) noexcept(moves_surely<T>) {
    if constexpr (fits_in_link) {
      move_into(static_cast<void*>(&previous), value);
    } else if constexpr (moves_as_bytes<T>) {
      move_into(value_.bytes.data(), value);
    } else {
      value_.emplace(std::move(value));
    }
  }

 private:
  /// It has left its queue by the time that it gets a value, so a small one can lie in a link.
  static constexpr bool fits_in_link = moves_as_bytes<T> && sizeof(T) <= sizeof(void*);

  struct room {
    room() noexcept {}  // NOLINT(*-use-equals-default): it must not be zeroed
    alignas(T) std::array<std::byte, sizeof(T)> bytes;
  };
  using storage = std::conditional_t<moves_as_bytes<T>, room, std::optional<T>>;

  decltype(auto) take() noexcept {
    if constexpr (fits_in_link) {
      room copy;
      std::memcpy(copy.bytes.data(), static_cast<const void*>(&previous), sizeof(T));
      return std::bit_cast<T>(copy);
    } else if constexpr (moves_as_bytes<T>) {
      return std::move(*std::launder(reinterpret_cast<T*>(value_.bytes.data())));
    } else {
      return std::move(*value_);
    }
  }

  static T& offer_of(waiter& from) noexcept { return *static_cast<sender<T>&>(from).offered; }

  /// Gives the freed slot to the first sender. If its value will not move, that is the sender's
  /// exception to catch, so it is told to try for itself.
  static void refill(channel<T>& c, g_list& woken) noexcept {
    try {
      c.senders.serve_one(woken, [&](waiter& from) noexcept(moves_surely<T>) {
        c.buffer.push(std::move(offer_of(from)));
      });
    } catch (...) {
      c.senders.wake_all(outcome::retry, woken);
    }
  }

  [[no_unique_address]] std::conditional_t<fits_in_link, std::tuple<>, storage> value_;
  channel<T>* channel_;
};

/// Waits until a value is received or buffered. It owns the value, or else borrows it and moves
/// from it only when it takes effect.
template <class T, bool Owns>
class [[GORO_AWAITABLE]] send : public sender<T>, public selectable<send<T, Owns>> {
 public:
  static constexpr const char* waits_for = "a send on a channel";
  static constexpr bool retries = !moves_surely<T>;

  template <class... Args>
    requires Owns
  explicit send(channel_view<T> to, Args&&... args)
      : sender<T>(to.handle), channel_(to.state), own_(std::forward<Args>(args)...) {}

  send(channel_view<T> to, T& borrowed) noexcept
    requires(!Owns)
      : sender<T>(to.handle), channel_(to.state), own_(std::addressof(borrowed)) {}

  [[nodiscard]] spin_lock* lock() const noexcept { return channel_ ? &channel_->lock : nullptr; }

  [[nodiscard]] bool ready() const noexcept {
    return channel_ &&
           (!channel_->buffer.full() || !channel_->receivers.empty() || channel_->closed);
  }

  GORO_STEP outcome poll(g_list& woken) {
    if (!channel_) [[unlikely]]
      return outcome::pending;
    channel<T>& c = *channel_;
    if (c.closed) [[unlikely]]
      return outcome::closed;
    const auto give = [&](waiter& to) noexcept(moves_surely<T>) {
      static_cast<receive<T>&>(to).deliver(value());
    };
    if (c.receivers.serve_one(woken, give)) return outcome::done;
    if (c.buffer.full()) return outcome::pending;
    c.buffer.push(std::move(value()));
    return outcome::done;
  }

  void enlist() noexcept {
    this->offered = std::addressof(value());
    if (channel_) [[likely]]
      channel_->senders.push_back(*this);
  }
  void delist(g_list&) noexcept {
    if (channel_) channel_->senders.erase_if_linked(*this);
  }

  void describe(wait_target& to) const noexcept { describe_channel(channel_, *this, to); }

  void result() const {
    if (this->outcome == outcome::closed) [[unlikely]] {
      throw_panic<closed_channel>("goro: send on a closed channel");
    }
  }

 private:
  T& value() noexcept {
    if constexpr (Owns) {
      return own_;
    } else {
      return *own_;
    }
  }

  channel<T>* channel_;
  [[no_unique_address]] std::conditional_t<Owns, T, T*> own_;
};

}  // namespace goro::detail
