// The linker's --wrap sends this program's calls of `f` to `__wrap_f`, and `__real_f` to the usual
// function, so a sanitizer still sees every call that goes through. meson.build has the list.
//
// A fault is one that the real call could give. The atomics are relaxed, so that they add no
// ordering that would hide a race from TSan.
#include "injection.hpp"

#include <dlfcn.h>
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <new>

namespace test {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

struct site_state {
  std::atomic<int> first, last, odds, error, calls, strikes;
};

std::array<site_state, static_cast<std::size_t>(site::count)> the_sites;
std::atomic<int> the_overflows, the_iowaits;
std::atomic<bool> the_kernel_has_no_iowait;

// From Linux 6.15.
constexpr unsigned feature_no_iowait = 1U << 17, enter_no_iowait = 1U << 7;

site_state& state_of(site where) noexcept { return the_sites[static_cast<std::size_t>(where)]; }

/// The error that this call must give, or 0.
int error_at(site where) noexcept {
  return strikes(where) ? state_of(where).error.load(relaxed) : 0;
}

/// The same for a call that reports through `errno`.
bool fails(site where) noexcept {
  const int error = error_at(where);
  if (error != 0) errno = error;
  return error != 0;
}

/// Under edge-triggered epoll a false EAGAIN would be a lost edge, which no kernel gives. A ring
/// may give it at any time, and gives ECANCELED for the requests of a thread that has ended.
bool is_interrupted() noexcept {
  return state_of(site::transfer).error.load(relaxed) == EINTR && fails(site::transfer);
}

template <class Size>
Size shortened(Size size) noexcept {
  return size > 1 && strikes(site::length) ? size / 3 + 1 : size;
}

int socket_option(int fd, int name) noexcept {
  int value = -1;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

/// The start of a gathered write, if that is all that is to be sent.
bool cut_to_first_part(int fd, const msghdr& message, iovec& part) noexcept {
  if (socket_option(fd, SO_TYPE) != SOCK_STREAM) return false;
  part = {message.msg_iov->iov_base, shortened(message.msg_iov->iov_len)};
  return part.iov_len < message.msg_iov->iov_len;
}

/// Turns an entry into one that does nothing, and completes with `result`.
void complete_with(io_uring& ring, io_uring_sqe& entry, int result) noexcept {
  // A newer liburing clears an entry when it hands it out, not when it prepares it.
  const std::uint64_t tag = entry.user_data;
  entry = {};
  io_uring_prep_msg_ring(&entry, ring.ring_fd, static_cast<unsigned>(result), tag, 0);
  entry.flags = IOSQE_CQE_SKIP_SUCCESS;
}

void tamper_with(io_uring& ring, io_uring_sqe& entry) noexcept {
  iovec part{};
  switch (entry.opcode) {
    case IORING_OP_POLL_ADD:
      if (const int error = error_at(site::watch)) return complete_with(ring, entry, -error);
      if (entry.len == IORING_POLL_ADD_MULTI) return;
      break;
    case IORING_OP_ASYNC_CANCEL:
      if (strikes(site::cancel)) complete_with(ring, entry, -ENOENT);
      return;
    case IORING_OP_SENDMSG:
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      if (cut_to_first_part(entry.fd, *reinterpret_cast<const msghdr*>(entry.addr), part)) {
        io_uring_prep_send(&entry, entry.fd, part.iov_base, part.iov_len, MSG_NOSIGNAL);
      }
      break;
    case IORING_OP_SEND:
    case IORING_OP_RECV:
    case IORING_OP_READ:
    case IORING_OP_WRITE: entry.len = shortened(entry.len); break;
    case IORING_OP_RECVMSG:
    case IORING_OP_ACCEPT:
    case IORING_OP_OPENAT:
    case IORING_OP_FSYNC: break;
    default: return;
  }
  if (const int error = error_at(site::transfer)) complete_with(ring, entry, -error);
}

void note_overflow(const io_uring& ring) noexcept {
  if (__atomic_load_n(ring.sq.kflags, __ATOMIC_RELAXED) & IORING_SQ_CQ_OVERFLOW) {
    the_overflows.fetch_add(1, relaxed);
  }
}

void allow_allocation() {
  if (strikes(site::allocation)) throw std::bad_alloc();
}

}  // namespace

fault::fault(site where, pattern_of_failure when, int error) noexcept : where_(where) {
  site_state& state = state_of(where);
  state.calls.store(0, relaxed);
  state.strikes.store(0, relaxed);
  state.first.store(when.first, relaxed);
  state.last.store(when.last, relaxed);
  state.error.store(error, relaxed);
  state.odds.store(when.odds, relaxed);
}

fault::~fault() { state_of(where_).odds.store(0, relaxed); }

int fault::strikes() const noexcept { return state_of(where_).strikes.load(relaxed); }

bool strikes(site where) noexcept {
  site_state& state = state_of(where);
  const auto odds = static_cast<std::uint64_t>(state.odds.load(relaxed));
  if (odds == 0) return false;
  const int call = state.calls.fetch_add(1, relaxed);
  // Scrambled, so that a loop of retries cannot fall into step with it.
  const std::uint64_t mixed = static_cast<std::uint64_t>(call) * 0x9e3779b97f4a7c15;
  const std::uint64_t roll = ((mixed ^ (mixed >> 29)) * 0xbf58476d1ce4e5b9) >> 40;
  if (call < state.first.load(relaxed) || call > state.last.load(relaxed) || roll % odds != 0) {
    return false;
  }
  state.strikes.fetch_add(1, relaxed);
  return true;
}

int overflows_seen() noexcept { return the_overflows.load(relaxed); }
int needless_iowaits() noexcept { return the_iowaits.load(relaxed); }

// NOLINTBEGIN(*-identifier-naming,*-named-parameter,*-macro-parentheses,*-parameter-name)
#define WRAP(Result, name, ...)                 \
  extern "C" Result __real_##name(__VA_ARGS__); \
  extern "C" Result __wrap_##name(__VA_ARGS__)

WRAP(void*, _Znwm, std::size_t size) {
  allow_allocation();
  return __real__Znwm(size);
}

WRAP(void*, _Znam, std::size_t size) {
  allow_allocation();
  return __real__Znam(size);
}

WRAP(void*, _ZnwmSt11align_val_t, std::size_t size, std::align_val_t alignment) {
  allow_allocation();
  return __real__ZnwmSt11align_val_t(size, alignment);
}

WRAP(void*, mmap64, void* at, std::size_t size, int access, int flags, int fd, off64_t offset) {
  return fails(site::mapping) ? MAP_FAILED : __real_mmap64(at, size, access, flags, fd, offset);
}

WRAP(int, eventfd, unsigned count, int flags) {
  return fails(site::set_up) ? -1 : __real_eventfd(count, flags);
}

WRAP(int, epoll_create1, int flags) {
  return fails(site::set_up) ? -1 : __real_epoll_create1(flags);
}

WRAP(int, timerfd_create, int clock, int flags) {
  return fails(site::set_up) ? -1 : __real_timerfd_create(clock, flags);
}

WRAP(int, timer_create, clockid_t clock, sigevent* event, timer_t* made) {
  return fails(site::set_up) ? -1 : __real_timer_create(clock, event, made);
}

WRAP(int, socket, int family, int type, int protocol) {
  return fails(site::set_up) ? -1 : __real_socket(family, type, protocol);
}

WRAP(int, pipe2, int* ends, int flags) {
  return fails(site::set_up) ? -1 : __real_pipe2(ends, flags);
}

WRAP(int, epoll_ctl, int set, int operation, int fd, epoll_event* event) {
  return fails(site::watch) ? -1 : __real_epoll_ctl(set, operation, fd, event);
}

WRAP(int, epoll_wait, int set, epoll_event* events, int most, int timeout) {
  return fails(site::enter) ? -1 : __real_epoll_wait(set, events, most, timeout);
}

WRAP(int, io_uring_queue_init_params, unsigned entries, io_uring* ring, io_uring_params* params) {
  if (const int error = error_at(site::set_up) + error_at(site::ring)) return -error;
  const int status = __real_io_uring_queue_init_params(entries, ring, params);
  if (params->features & feature_no_iowait) the_kernel_has_no_iowait.store(true, relaxed);
  return status;
}

WRAP(int, io_uring_get_events, io_uring* ring) {
  const int error = error_at(site::set_up);
  return error != 0 ? -error : __real_io_uring_get_events(ring);
}

WRAP(int, io_uring_enter2, unsigned fd, unsigned to_submit, unsigned least, unsigned flags,
     sigset_t* argument, std::size_t size) {
  if (least > 0 && (flags & enter_no_iowait) == 0 && the_kernel_has_no_iowait.load(relaxed)) {
    the_iowaits.fetch_add(1, relaxed);
  }
  const int error = error_at(site::enter);
  return error != 0 ? -error : __real_io_uring_enter2(fd, to_submit, least, flags, argument, size);
}

WRAP(int, io_uring_submit, io_uring* ring) {
  note_overflow(*ring);
  if (strikes(site::completion)) *ring->cq.koverflow += 1;
  io_uring_sq& queue = ring->sq;
  for (unsigned at = queue.sqe_head; at != queue.sqe_tail; ++at) {
    tamper_with(*ring, queue.sqes[at & *queue.kring_mask]);
  }
  // As liburing does, show the kernel every entry, however many it then takes.
  queue.sqe_head = queue.sqe_tail;
  __atomic_store_n(queue.ktail, queue.sqe_tail, __ATOMIC_RELEASE);
  if (const int error = error_at(site::enter)) return -error;
  const unsigned ready = io_uring_sq_ready(ring);
  const int status =
      ready > 1 && strikes(site::batch)
          ? io_uring_enter(static_cast<unsigned>(ring->ring_fd), ready / 2, 0, 0, nullptr)
          : __real_io_uring_submit(ring);
  note_overflow(*ring);
  return status;
}

WRAP(int, accept4, int fd, sockaddr* peer, socklen_t* size, int flags) {
  return is_interrupted() ? -1 : __real_accept4(fd, peer, size, flags);
}

WRAP(int, poll, pollfd* probes, nfds_t count, int timeout) {
  return is_interrupted() ? -1 : __real_poll(probes, count, timeout);
}

WRAP(int, fsync, int fd) { return is_interrupted() ? -1 : __real_fsync(fd); }

/// TCP's read is short only when it leaves nothing behind.
WRAP(ssize_t, recv, int fd, void* room, std::size_t size, int flags) {
  if (socket_option(fd, SO_DOMAIN) == AF_UNIX) size = shortened(size);
  return is_interrupted() ? -1 : __real_recv(fd, room, size, flags);
}

WRAP(ssize_t, recvmsg, int fd, msghdr* message, int flags) {
  return is_interrupted() ? -1 : __real_recvmsg(fd, message, flags);
}

WRAP(ssize_t, send, int fd, const void* bytes, std::size_t size, int flags) {
  return is_interrupted() ? -1 : __real_send(fd, bytes, shortened(size), flags);
}

WRAP(ssize_t, sendmsg, int fd, const msghdr* message, int flags) {
  if (is_interrupted()) return -1;
  iovec part{};
  if (!cut_to_first_part(fd, *message, part)) return __real_sendmsg(fd, message, flags);
  return __real_send(fd, part.iov_base, part.iov_len, flags);
}

WRAP(ssize_t, read, int fd, void* room, std::size_t size) {
  return is_interrupted() ? -1 : __real_read(fd, room, shortened(size));
}

WRAP(ssize_t, write, int fd, const void* bytes, std::size_t size) {
  return is_interrupted() ? -1 : __real_write(fd, bytes, shortened(size));
}

WRAP(ssize_t, pread64, int fd, void* room, std::size_t size, off64_t offset) {
  return is_interrupted() ? -1 : __real_pread64(fd, room, shortened(size), offset);
}

WRAP(ssize_t, pwrite64, int fd, const void* bytes, std::size_t size, off64_t offset) {
  return is_interrupted() ? -1 : __real_pwrite64(fd, bytes, shortened(size), offset);
}

// This one is called from the C++ library, which --wrap cannot reach, so it is replaced. That hides
// the version of a sanitizer that is linked statically, which has a second name.
using thread_starter = int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
extern "C" [[gnu::weak]] thread_starter __interceptor_pthread_create;

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  if (const int error = error_at(site::thread)) return error;
  thread_starter* const start =
      &__interceptor_pthread_create
          ? __interceptor_pthread_create
          : reinterpret_cast<thread_starter*>(dlsym(RTLD_NEXT, "pthread_create"));
  return start(thread, attributes, body, argument);
}
// NOLINTEND(*-identifier-naming,*-named-parameter,*-macro-parentheses,*-parameter-name)

}  // namespace test
