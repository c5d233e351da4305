// A connection that any goroutine can send to without waiting, so one slow peer holds up no other.
#pragma once

#include <goro/goro.hpp>

#include <mutex>
#include <string>

namespace servers {

class outbox {
 public:
  /// A peer that falls more than `limit` bytes behind is disconnected.
  outbox(goro::net::tcp_stream socket, std::size_t limit)
      : socket_(std::move(socket)), limit_(limit) {}

  void post(std::string_view bytes) {
    const std::lock_guard guard(lock_);
    if (overflowed_ || bytes.empty()) return;
    if (waiting_.size() + bytes.size() > limit_) {
      overflowed_ = true;
      return socket_.close();
    }
    if (waiting_.empty()) (void)bell_.try_send();
    waiting_ += bytes;
  }

  /// Runs `conversation`, and meanwhile sends what is posted. Returns once both are finished.
  goro::task<goro::result<>> deliver_during(goro::task<goro::result<>> conversation) {
    goro::result<> talked;
    const goro::result<> delivered = co_await goro::scope([&](goro::group& both) {
      both.go(&outbox::deliver, this);
      both.go([&]() -> goro::task<> {
        talked = co_await std::move(conversation);
        bell_.close();
      });
    });
    const std::lock_guard guard(lock_);
    if (overflowed_) co_return std::errc::no_buffer_space;
    // After a reset both fail, and the first to do so has the cause.
    co_return delivered || talked.error() == std::errc::connection_reset ? talked : delivered;
  }

 private:
  static constexpr std::size_t kept_capacity = std::size_t{64} << 10;

  /// Whatever is posted during one write goes out together in the next.
  goro::task<goro::result<>> deliver() {
    std::string batch;
    while (co_await bell_.recv()) {
      swap_waiting(batch);
      const goro::io_result sent = co_await socket_.write(batch);
      if (!sent) co_return sent.error();
      batch.clear();
      if (batch.capacity() > kept_capacity) batch.shrink_to_fit();
    }
    co_return {};
  }

  void swap_waiting(std::string& empty) {
    const std::lock_guard guard(lock_);
    waiting_.swap(empty);
  }

  goro::net::tcp_stream socket_;
  std::size_t limit_;
  goro::chan<> bell_{1};  ///< Rung when `waiting_` stops being empty.
  std::mutex lock_;       ///< Never held across a wait, so a plain mutex will do.
  std::string waiting_;
  bool overflowed_ = false;
};

}  // namespace servers
