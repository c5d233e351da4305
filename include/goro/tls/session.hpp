// Moves an engine's records over a transport.
//
// Readers take turns, and so do writers, but neither waits for the other. Whatever a cancelled
// wait leaves half done stays here or in the engine, and the next call carries on from it.
//
// Lock order: `reading_` or `writing_`, then `sending_`, then the engine's own.
#pragma once

#include <goro/io/buffer.hpp>
#include <goro/sync/mutex.hpp>
#include <goro/sync/with.hpp>
#include <goro/tls/engine.hpp>

namespace goro::detail {

template <class Transport>
class tls_session {
  using action = tls_step::action;

 public:
  /// Each public wait takes one, to keep the session alive.
  using handle = std::shared_ptr<tls_session>;

  tls_session(Transport over, const auto& config) : transport(std::move(over)), engine(config) {}

  static task<result<>> handshake(handle self) {
    const result<std::size_t> done = co_await self->drive([&] { return self->engine.handshake(); });
    if (!done) co_return done.error();
    co_return co_await self->send_output();
  }

  static task<result<std::size_t>> read(handle self, std::span<std::byte> room) {
    if (room.empty()) co_return os_error(EINVAL);
    const auto turn = co_await as_io(self->reading_.lock());
    if (!turn) co_return turn.error();
    co_return co_await self->drive([&] { return self->engine.open(room); });
  }

  static task<io_result> read_exact(handle self, std::span<std::byte> room) {
    const auto turn = co_await as_io(self->reading_.lock());
    if (!turn) co_return turn.error();
    std::size_t count = 0;
    while (count < room.size()) {
      const auto got = co_await self->drive([&] { return self->engine.open(room.subspan(count)); });
      if (!got) co_return io_result(count, got.error());
      count += *got;
    }
    co_return io_result(count);
  }

  static task<io_result> write(handle self, std::span<const std::byte> bytes) {
    const auto turn = co_await as_io(self->writing_.lock());
    if (!turn) co_return turn.error();
    if (self->shut_down_) co_return os_error(EPIPE);
    std::size_t count = 0;
    for (;;) {
      // Sending comes first, so that no more than one batch is ever counted and not yet sent.
      const result<> sent = co_await self->send_output();
      if (!sent || count == bytes.size()) co_return io_result(count, sent.error());
      const auto batch = bytes.subspan(count, std::min(bytes.size() - count, largest_batch));
      const auto sealed = co_await self->drive([&] { return self->engine.seal(batch); });
      if (!sealed) co_return io_result(count, sealed.error());
      count += *sealed;
    }
  }

  static task<result<>> shutdown_write(handle self) {
    const auto turn = co_await as_io(self->writing_.lock());
    if (!turn) co_return turn.error();
    if (!self->shut_down_) {
      const auto sealed = co_await self->drive([&] { return self->engine.seal_close_notify(); });
      if (!sealed) co_return sealed.error();
      self->shut_down_ = true;
    }
    co_return co_await self->send_output();
  }

  Transport transport;
  tls_engine engine;

 private:
  static constexpr std::size_t largest_batch = std::size_t{4} * SSL3_RT_MAX_PLAIN_LENGTH;
  static constexpr std::chrono::seconds alert_patience{1};

  /// Makes a wait give its cancellation as a value, as I/O does. Await it in the same expression.
  template <class Op>
  static flat_wait_for<Op> as_io(Op&& wait) noexcept {
    return flat_wait_for<Op>(wait);
  }

  /// Repeats one of the engine's calls, doing what it asks in between, until it is over.
  template <class Call>
  task<result<std::size_t>> drive(Call call) {
    for (;;) {
      const tls_step step = call();
      result<> helped;
      switch (step.next) {
        case action::none:
          if (step.error) co_return step.error;
          co_return step.count;
        case action::alert:
          (void)co_await timeout(alert_patience, send_output());
          co_return step.error;
        case action::send: helped = co_await send_output(); break;
        case action::receive: {
          // Not in a task of its own, which could fail to start and leave the inbox taken.
          std::size_t count = 0;
          const defer hand_over([&] { engine.received(count); });
          const std::span<std::byte> room = room_in(engine.inbox());
          const result<std::size_t> got = co_await transport.read(room);
          count = got.value_or(0);
          helped = got.error() == errc::eof ? tls_error(tls::errc::truncated) : got.error();
          break;
        }
        case action::wait: {
          const auto woken = co_await as_io(step.arrival.recv());
          if (woken.error() != errc::closed) helped = woken.error();
        }
      }
      if (!helped) co_return helped.error();
    }
  }

  task<result<>> send_output() {
    const auto turn = co_await as_io(sending_.lock());
    if (!turn) co_return turn.error();
    for (;;) {
      if (sent_ == records_.size()) {
        engine.take_output().swap(records_);  // An assignment would keep the old capacity.
        sent_ = 0;
        if (records_.empty()) co_return {};
      }
      const std::span<const std::byte> rest = bytes_of(records_).subspan(sent_);
      const io_result wrote = co_await transport.write(rest);
      sent_ += wrote.count();
      if (!wrote) co_return wrote.error();
    }
  }

  mutex reading_;
  mutex writing_;
  bool shut_down_ = false;  ///< Under `writing_`.
  mutex sending_;
  std::string records_;  ///< Under `sending_`, with `sent_`.
  std::size_t sent_ = 0;
};

}  // namespace goro::detail
