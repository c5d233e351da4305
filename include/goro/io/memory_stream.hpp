// A connection with no kernel behind it, for running protocol code in tests and simulations.
//
// One lock guards both directions. Any change tells every waiter of that direction to poll again.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/io/buffer.hpp>
#include <goro/io/concepts.hpp>
#include <goro/sync/mutex.hpp>

namespace goro {
namespace detail {

/// The bytes on their way in one direction, in a ring.
struct memory_lane {
  /// Both move what they can without wrapping round, and give the count.
  std::size_t put(std::span<const std::byte> bytes) noexcept {
    const std::size_t end = (first + size) % capacity;
    const std::size_t count = std::min({bytes.size(), capacity - size, capacity - end});
    std::memcpy(&ring[end], bytes.data(), count);
    size += count;
    return count;
  }

  std::size_t take(std::span<std::byte> room) noexcept {
    const std::size_t count = std::min({room.size(), size, capacity - first});
    std::memcpy(room.data(), &ring[first], count);
    size -= count;
    first = size == 0 ? 0 : (first + count) % capacity;
    return count;
  }

  std::unique_ptr<std::byte[]> ring;  // NOLINT(*-c-arrays)
  std::size_t capacity = 0, first = 0, size = 0;
  bool shut = false;  ///< Nothing more may be written.
  wait_queue waiters;
  mutex turn;  ///< Held for the whole of a write.
};

struct memory_link : counted {
  explicit memory_link(std::size_t capacity) {
    if (capacity == 0) throw_panic("goro: a memory stream needs a capacity of at least 1");
    for (memory_lane& lane : lanes) {
      lane.ring.reset(new std::byte[capacity]);
      lane.capacity = capacity;
    }
  }

  spin_lock lock;
  std::array<memory_lane, 2> lanes;
};

struct memory_end : counted {
  memory_end(shared<memory_link> both, std::size_t side) noexcept
      : link(std::move(both)), in(link->lanes[side]), out(link->lanes[1 - side]) {}
  memory_end(const memory_end&) = delete;
  memory_end& operator=(const memory_end&) = delete;
  ~memory_end() { shut(true); }

  /// False if it had been closed.
  bool shut(bool both_ways) noexcept {
    waking woken;
    const operation_guard guard(&link->lock);
    if (closed) return false;
    out.shut = true;
    if (both_ways) closed = in.shut = true;
    out.waiters.wake_all(outcome::retry, woken);
    in.waiters.wake_all(outcome::retry, woken);
    return true;
  }

  shared<memory_link> link;
  memory_lane &in, &out;
  bool closed = false;
};

/// What the waits on a memory stream share. Each keeps its end open.
class memory_wait : public operation {
 public:
  static constexpr bool retries = true, gives_errors = true;

  [[nodiscard]] spin_lock* lock() const noexcept { return &end_->link->lock; }
  void enlist() noexcept { lane_->waiters.push_back(*this); }
  void delist(g_list&) noexcept { lane_->waiters.erase_if_linked(*this); }

  [[nodiscard]] goro::result<std::size_t> result() const noexcept {
    if (error_) return error_;
    return count_;
  }

 protected:
  memory_wait(shared<memory_end> end, memory_lane& lane) noexcept
      : end_(std::move(end)), lane_(&lane) {}

  detail::outcome fail(std::error_code why) noexcept {
    error_ = why;
    return outcome::done;
  }

  detail::outcome succeed(std::size_t count, g_list& woken) noexcept {
    error_ = {};
    count_ = count;
    lane_->waiters.wake_all(outcome::retry, woken);
    return outcome::done;
  }

  shared<memory_end> end_;
  memory_lane* lane_;
  std::size_t count_ = 0;
  std::error_code error_;
};

class [[GORO_AWAITABLE]] memory_read : public memory_wait {
 public:
  static constexpr const char* waits_for = "a read from a memory_stream";

  memory_read(const shared<memory_end>& end, std::span<std::byte> room) noexcept
      : memory_wait(end, end->in), room_(room) {}

  detail::outcome poll(g_list& woken) noexcept {
    if (end_->closed) return fail(errc::closed);
    if (room_.empty()) return fail(os_error(EINVAL));
    if (lane_->size == 0) return lane_->shut ? fail(errc::eof) : outcome::pending;
    std::size_t most = std::min(room_.size(), lane_->size);
    if (is_simulating() && this_thread().random_below(2) == 0) {
      most -= this_thread().random_below(most);
    }
    return succeed(lane_->take(room_.first(most)), woken);
  }

 private:
  std::span<std::byte> room_;
};

class memory_write : public memory_wait {
 public:
  static constexpr const char* waits_for = "a write to a memory_stream";

  memory_write(const shared<memory_end>& end, std::span<const std::byte> bytes) noexcept
      : memory_wait(end, end->out), bytes_(bytes) {}

  detail::outcome poll(g_list& woken) noexcept {
    if (end_->closed) return fail(errc::closed);
    if (bytes_.empty()) return succeed(0, woken);
    if (lane_->shut) return fail(os_error(EPIPE));
    if (lane_->size == lane_->capacity) return outcome::pending;
    return succeed(lane_->put(bytes_), woken);
  }

 private:
  std::span<const std::byte> bytes_;
};

class [[GORO_AWAITABLE]] memory_readiness : public memory_wait,
                                            public selectable<memory_readiness> {
 public:
  static constexpr const char* waits_for = "a memory_stream to be readable";

  explicit memory_readiness(const shared<memory_end>& end) noexcept : memory_wait(end, end->in) {}

  /// For a layer with a buffer of its own: if `buffered`, the wait is over at once.
  memory_readiness or_already(bool buffered) && noexcept {
    already_ = already_ || buffered;
    return std::move(*this);
  }

  detail::outcome poll(g_list&) noexcept {
    if (end_->closed && !already_) return fail(errc::closed);
    return already_ || lane_->size > 0 || lane_->shut ? outcome::done : outcome::pending;
  }

  [[nodiscard]] goro::result<> result() const noexcept { return error_; }

 private:
  bool already_ = false;
};

/// A template, so that a program with no memory stream does not compile it.
template <class End>
task<io_result> write_to_memory(End end, std::span<const std::byte> bytes) {
  std::size_t count = 0;
  try {
    const auto turn = co_await end->out.turn.lock();
    do {
      const result<std::size_t> more = co_await memory_write(end, bytes.subspan(count));
      if (!more) co_return io_result(count, more.error());
      count += *more;
    } while (count < bytes.size());
  } catch (const cancelled& ended) {
    co_return io_result(count, ended.code());
  }
  co_return io_result(count);
}

}  // namespace detail

/// One end of a connection in memory, whose calls behave as those of a `tcp_stream` do. In a
/// simulation the seed decides how many of the waiting bytes each `read` gives.
class memory_stream {
 public:
  explicit memory_stream(detail::memory_end* fresh) noexcept : end_(fresh) {}

  template <detail::input_buffer Buffer>
  detail::memory_read read(Buffer&& buffer) const {
    return {end(), detail::room_in(buffer)};
  }

  template <detail::input_buffer Buffer>
  task<io_result> read_exact(Buffer&& buffer) const {
    return detail::read_fully(*this, detail::room_in(buffer));
  }

  /// Waits while the other end has a whole capacity to read. Once that end is closed, it gives
  /// `std::errc::broken_pipe`.
  template <detail::output_buffer Bytes>
  task<io_result> write(Bytes&& bytes) const {
    return detail::write_to_memory(end(), detail::bytes_of(bytes));
  }

  /// Waits until `read` would not. It can be a case of `select`.
  detail::memory_readiness readable() const { return detail::memory_readiness(end()); }

  /// The other end reads what was written, and then `errc::eof`.
  result<> shutdown_write() const { return end()->shut(false) ? result<>() : errc::closed; }

  /// The same, and ends every wait on this end with `errc::closed`. The last copy also closes it.
  void close() const noexcept {
    if (end_) end_->shut(true);
  }

  bool operator==(const memory_stream&) const = default;

 private:
  [[nodiscard]] const detail::shared<detail::memory_end>& end() const {
    if (!end_) detail::throw_panic("goro: use of a memory_stream that was moved from");
    return end_;
  }

  detail::shared<detail::memory_end> end_;
};

/// Two streams, each of which reads what the other writes. Each direction holds `capacity` bytes.
inline std::pair<memory_stream, memory_stream> memory_stream_pair(std::size_t capacity = 4096) {
  const detail::shared<detail::memory_link> link(new detail::memory_link(capacity));
  return {memory_stream(new detail::memory_end(link, 0)),
          memory_stream(new detail::memory_end(link, 1))};
}

}  // namespace goro
