// The epoll backend, for where io_uring is refused or too old. It gives the same completions: a
// request is tried, and if it would block, it is tried again at the descriptor's next edge.
//
// A descriptor stays registered between requests, and is dropped when an edge finds it unused,
// which is how it leaves a P that its goroutine has moved away from.
#pragma once

#include <goro/detail/core/owned.hpp>
#include <goro/detail/reactor/reactor.hpp>

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <vector>

namespace goro::detail {

class epoll_reactor final : public reactor {
 public:
  [[gnu::cold]] epoll_reactor()
      : epoll_(epoll_create1(EPOLL_CLOEXEC)),
        timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    if (!epoll_ || !timer_ || control(EPOLL_CTL_ADD, wake_fd(), EPOLLIN) != 0 ||
        control(EPOLL_CTL_ADD, timer_.get(), EPOLLIN) != 0) {
      throw std::system_error(os_error(), "goro could not set up epoll");
    }
  }

  [[nodiscard]] bool serves_files() const noexcept override { return false; }

 private:
  static constexpr std::uint32_t read_events = EPOLLIN | EPOLLRDHUP | EPOLLPRI;
  static constexpr std::uint32_t failures = EPOLLERR | EPOLLHUP;

  static constexpr std::uint64_t id_mask = (std::uint64_t{1} << 59) - 1;

  struct watch {
    io_request* reader = nullptr;
    io_request* writer = nullptr;
    std::uint64_t file_id : 59 = 0;
    bool reading : 1 = false;  ///< It is registered for `read_events`.
    bool writing : 1 = false;
    bool drained : 1 = false;  ///< A read would block: there has been no edge since a short one.
    bool ending : 1 = false;   ///< A short read no longer means that.
    bool used : 1 = false;     ///< A request has come since the last edge.

    [[nodiscard]] std::uint32_t events() const noexcept {
      return (reading ? read_events : 0U) | (writing ? std::uint32_t{EPOLLOUT} : 0U);
    }

    io_request*& slot(const io_request& request) noexcept {
      return request.inbound() ? reader : writer;
    }
  };

  static constexpr std::size_t page_length = 128;
  using page = std::array<watch, page_length>;

  watch& watch_of(int fd) noexcept {
    const auto index = static_cast<std::size_t>(fd);
    return (*pages_[index / page_length])[index % page_length];
  }

  void exchange(g_list& woken) noexcept override {
    carry_out_orders(woken);
    harvest(0, woken);
  }

  void sleep(nanos timeout, g_list& woken) noexcept override {
    if (timeout == 0 || notified_) {
      exchange(woken);
    } else {
      // epoll_wait counts in milliseconds, so a timer descriptor keeps the time.
      const itimerspec alarm{{}, to_timespec(timeout == never ? 0 : timeout)};
      if (timeout != never || timer_set_) (void)timerfd_settime(timer_.get(), 0, &alarm, nullptr);
      timer_set_ = timeout != never;
      harvest(-1, woken);
    }
    notified_ = false;
  }

  [[gnu::cold]] void cancel_everything(g_list& woken) noexcept override {
    for (const auto& entries : pages_) {
      if (!entries) continue;
      for (const watch& entry : *entries) {
        if (entry.reader) cancel(*entry.reader, woken);
        if (entry.writer) cancel(*entry.writer, woken);
      }
    }
  }

  [[nodiscard]] bool has_completions() const noexcept override {
    pollfd probe{epoll_.get(), POLLIN, 0};
    return ::poll(&probe, 1, 0) > 0;
  }

  void carry_out_orders(g_list& woken) noexcept {
    for (int left = most_orders_in_a_round; left > 0 && has_orders(); --left) {
      if (io_request* const target = take_cancel()) {
        cancel(*target, woken);
      } else if (io_request* const request = take_pending()) {
        start(*request, woken);
      }
    }
  }

  void start(io_request& request, g_list& woken) noexcept {
    const auto index = static_cast<std::size_t>(request.fd) / page_length;
    try {
      if (index >= pages_.size()) pages_.resize(index + 1);
      if (!pages_[index]) pages_[index].reset(new page());
    } catch (const std::bad_alloc&) {
      return finish(request, -ENOMEM, woken);
    }
    watch& entry = watch_of(request.fd);
    if (entry.file_id != request.file_id) entry = {.file_id = request.file_id & id_mask};
    entry.used = true;
    if (entry.drained && request.kind == io_kind::receive) {
      entry.reader = &request;
    } else {
      attempt(request, entry, woken);
    }
  }

  void attempt(io_request& request, watch& entry, g_list& woken) noexcept {
    int result = perform(request);
    if (result == -EAGAIN) {
      result = subscribe(request, entry);
      if (result == 0) {
        entry.slot(request) = &request;
        return;
      }
    } else if (request.tcp && request.kind == io_kind::receive) {
      entry.drained = entry.reading && !entry.ending && result > 0 &&
                      static_cast<std::uint32_t>(result) < request.size;
    }
    release(request, entry, result, woken);
  }

  void release(io_request& request, watch& entry, int result, g_list& woken) noexcept {
    if (request.duplicate && entry.events() != 0 && !entry.reader && !entry.writer)
      drop(request.fd);
    finish(request, result, woken);
  }

  /// With no request in flight, another thread may have closed `fd`, or reused the number. That
  /// does no harm: the call can only remove a pair of file and number from this reactor's own set,
  /// and any such pair is the one that the entry describes. TSan would report libc's wrapper.
  void drop(int fd) noexcept {
    syscall(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    watch_of(fd) = {};
  }

  int subscribe(const io_request& request, watch& entry) noexcept {
    watch next = entry;
    next.reading = entry.reading || request.inbound();
    next.writing = entry.writing || !request.inbound();
    const std::uint32_t wanted = next.events();
    if (wanted == entry.events()) return 0;
    if (control(entry.events() == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, request.fd, wanted) != 0 &&
        (errno != EEXIST || control(EPOLL_CTL_MOD, request.fd, wanted) != 0)) {
      return -errno;
    }
    entry = next;
    return 0;
  }

  void cancel(io_request& request, g_list& woken) noexcept {
    watch& entry = watch_of(request.fd);
    entry.slot(request) = nullptr;
    release(request, entry, -ECANCELED, woken);
  }

  void harvest(int timeout, g_list& woken) noexcept {
    std::array<epoll_event, 256> events;  // NOLINT(*-member-init): the kernel fills it
    const int count = epoll_wait(epoll_.get(), events.data(), int{events.size()}, timeout);
    if (count < 0) check_failed_wait("epoll_wait", errno);
    for (int index = 0; index < count; ++index) {
      const epoll_event& event = events[static_cast<std::size_t>(index)];
      if (event.data.fd == wake_fd()) {
        notified_ = true;
      } else if (event.data.fd != timer_.get()) {
        on_edge(event.data.fd, event.events, woken);
      }
    }
  }

  void on_edge(int fd, std::uint32_t events, g_list& woken) noexcept {
    watch& entry = watch_of(fd);
    if (!entry.used && !entry.reader && !entry.writer) return drop(fd);
    entry.used = false;
    if (events & (read_events | failures)) {
      entry.drained = false;
      if (events & (EPOLLRDHUP | EPOLLPRI | failures)) entry.ending = true;
      if (entry.reader) attempt(*std::exchange(entry.reader, nullptr), entry, woken);
    }
    if ((events & (EPOLLOUT | failures)) && entry.writer) {
      attempt(*std::exchange(entry.writer, nullptr), entry, woken);
    }
  }

  int control(int operation, int fd, std::uint32_t events) const noexcept {
    epoll_event event{events | EPOLLET, {}};
    event.data.fd = fd;
    return epoll_ctl(epoll_.get(), operation, fd, &event);
  }

  unique_fd epoll_;
  unique_fd timer_;
  std::vector<owned<page>> pages_;  ///< The watches, by descriptor.
  bool timer_set_ = false;
  bool notified_ = false;  ///< A `notify` was harvested outside `sleep`, and must end the next one.
};

}  // namespace goro::detail
