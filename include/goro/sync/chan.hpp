// Channels. A handle is one shared pointer: copy it freely, and use it from any goroutine.
// The handle on which a wait is called must live until the wait ends.
#pragma once

#include <goro/sync/channel_state.hpp>

namespace goro {

/// As a capacity: sends never wait.
inline constexpr struct unbounded_t {
} unbounded;

/// The types of cases, for building the range that a `select` takes. A `send_case` owns its value,
/// and is what `emplace` gives.
template <class T = void>
using recv_case = detail::receive<detail::value_of<T>>;
template <class T = void>
using send_case = detail::send<detail::value_of<T>, true>;

namespace detail {

enum class direction : std::uint8_t { send, receive, both };

/// Compilers quote a constraint that fails, and so the advice in it.
constexpr bool or_else(bool allowed, const char*) noexcept { return allowed; }

template <class Element, direction Way>
class channel_handle {
  using T = value_of<Element>;
  static_assert(std::is_move_constructible_v<T> && std::is_object_v<T> && !std::is_const_v<T>,
                "a channel's values must be movable objects");

  static constexpr bool sends = Way != direction::receive, receives = Way != direction::send;
  static constexpr bool cheap = std::is_trivially_copyable_v<T> && sizeof(T) <= cache_line;

 public:
  using value_type = T;

  /// A nil channel, on which waits last for ever. A moved-from handle is nil too.
  template <std::same_as<std::nullptr_t> Nil>
  channel_handle(Nil) noexcept {}

  template <direction From>
    requires(From == direction::both && Way != From)
  channel_handle(const channel_handle<Element, From>& other) noexcept : state_(other.state_) {}
  template <direction From>
    requires(From == direction::both && Way != From)
  channel_handle(channel_handle<Element, From>&& other) noexcept
      : state_(std::move(other.state_)) {}

  /// Waits until the value is received or buffered, and throws `closed_channel` if the channel is
  /// or gets closed. An rvalue is moved from only if it is sent, so it must outlive the wait.
  auto send(T&& value GORO_BORROWED) const
    requires(or_else(sends, "a recv_chan cannot send: use a send_chan, or the chan itself") &&
             !cheap)
  {
    refuse_if_at_risk<T>();
    return detail::send<T, false>(state_, value);
  }
  auto send(T&& value) const
    requires(sends && cheap)
  {
    return send_case<T>(state_, std::move(value));
  }
  auto send(const T& value) const
    requires(sends && std::is_copy_constructible_v<T>)
  {
    return send_case<T>(state_, value);
  }
  template <std::same_as<T> Named>
  auto send(moved<Named> value) const
    requires sends
  {
    T&& named = value.get();
    return detail::send<T, false>(state_, named);
  }
  auto send() const
    requires(or_else(sends, "a recv_chan cannot send: use a send_chan, or the chan itself") &&
             std::is_void_v<Element>)
  {
    return emplace();
  }

  /// Sends `T(args...)`, which is made at once.
  template <class... Args>
  send_case<T> emplace(Args&&... args) const
    requires sends
  {
    return send_case<T>(state_, accept(std::forward<Args>(args))...);
  }

  /// Waits for a value. Gives an empty `std::optional` once the channel is closed and drained.
  recv_case<T> recv() const
    requires(or_else(receives, "a send_chan cannot receive: use a recv_chan, or the chan itself"))
  {
    return recv_case<T>(state_);
  }

  /// Sends if that takes no waiting, from any thread. Otherwise it gives `errc::would_block` or
  /// `errc::closed`, and leaves `value` untouched.
  result<> try_send(T&& value) const
    requires sends
  {
    detail::send<T, false> op(state_, value);
    if (!try_operation(op)) return errc::would_block;
    return op.outcome == outcome::closed ? result<>(errc::closed) : result<>();
  }
  result<> try_send(const T& value) const
    requires(sends && std::is_copy_constructible_v<T>)
  {
    return try_send(T(value));
  }
  result<> try_send() const
    requires(sends && std::is_void_v<Element>)
  {
    return try_send(T());
  }

  /// Receives if that takes no waiting, from any thread.
  result<T> try_recv() const
    requires receives
  {
    recv_case<T> op = recv();
    return try_operation(op) ? op.flat_result() : result<T>(errc::would_block);
  }

  /// `send` and `recv` for a plain thread, which sleeps while it waits.
  void blocking_send(T&& value) const
    requires sends
  {
    wait_on_thread(detail::send<T, false>(state_, value),
                   "goro: blocking_send inside a goroutine: write co_await c.send(value)");
  }
  void blocking_send(const T& value) const
    requires(sends && std::is_copy_constructible_v<T>)
  {
    blocking_send(T(value));
  }
  void blocking_send() const
    requires(sends && std::is_void_v<Element>)
  {
    blocking_send(T());
  }
  std::optional<T> blocking_recv() const  // NOLINT(*-nodiscard): may only wait
    requires receives
  {
    return wait_on_thread(recv(),
                          "goro: blocking_recv inside a goroutine: write co_await c.recv()");
  }

  /// Wakes every waiter, from any thread. Buffered values can still be received.
  void close(std::source_location here = std::source_location::current()) const
    requires sends
  {
    if (!state_) throw_panic("goro: close of a nil channel", here);
    if (!state_->close()) throw_panic<closed_channel>("goro: close of a closed channel", here);
  }

  /// How many values are buffered, and how many can be.
  [[nodiscard]] std::size_t size() const noexcept { return state_ ? state_->buffer.size() : 0; }
  [[nodiscard]] std::size_t capacity() const noexcept {
    return state_ ? state_->buffer.capacity() : 0;
  }

  /// False for a nil channel.
  explicit operator bool() const noexcept { return static_cast<bool>(state_); }
  bool operator==(std::nullptr_t) const noexcept { return !state_; }
  template <direction Other>
  bool operator==(const channel_handle<Element, Other>& other) const noexcept {
    return state_ == other.state_;
  }

 protected:
  explicit channel_handle(channel<T>* fresh) noexcept : state_(fresh) {}

 private:
  template <class, direction>
  friend class channel_handle;

  shared<channel<T>> state_;
};

}  // namespace detail

/// A channel that can only be sent on and closed, and one that can only be received from.
template <class T = void>
using send_chan = detail::channel_handle<T, detail::direction::send>;
template <class T = void>
using recv_chan = detail::channel_handle<T, detail::direction::receive>;

/// A FIFO of `T` between goroutines. `chan<>` carries signals.
template <class T = void>
class chan : public detail::channel_handle<T, detail::direction::both> {
  using handle = detail::channel_handle<T, detail::direction::both>;
  using state = detail::channel<detail::value_of<T>>;

 public:
  /// Unbuffered: a send waits for its receive.
  chan() : chan(0) {}

  template <std::integral Size>
  explicit chan(Size capacity) : handle(new state(checked(capacity))) {}
  explicit chan(unbounded_t) : handle(new state(detail::no_bound)) {}

  template <std::same_as<std::nullptr_t> Nil>
  chan(Nil) noexcept : handle(nullptr) {}

 private:
  static std::size_t checked(auto capacity) {
    if (std::cmp_less(+capacity, 0)) detail::throw_panic("goro: negative channel capacity");
    if (std::cmp_greater(+capacity, decltype(state::buffer)::largest)) {
      detail::throw_panic("goro: channel capacity is too large: use goro::unbounded");
    }
    return static_cast<std::size_t>(capacity);
  }
};

}  // namespace goro
