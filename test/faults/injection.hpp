// Makes calls fail on demand, on every thread. injection.cpp stands between goro and libc,
// liburing and `operator new`, and seam.hpp between goro and its own pool.
#pragma once

#include <cstdint>

namespace test {

/// The calls that one fault covers.
enum class site : std::uint8_t {
  allocation,  ///< `operator new`, and each block from the pool.
  mapping,     ///< `mmap`.
  thread,      ///< `pthread_create`.
  set_up,      ///< Making a ring, an epoll set, an eventfd, a timer, a socket or a pipe.
  ring,        ///< Making a ring, and nothing else.
  watch,       ///< Asking the kernel to watch a descriptor.
  enter,       ///< Submitting to a ring, and waiting in a ring or in epoll.
  batch,       ///< The kernel takes only half of a ring's entries.
  completion,  ///< The kernel says that it has dropped one.
  cancel,      ///< The kernel does not find the request that it is asked to cancel.
  transfer,    ///< Reading, writing, accepting, opening, syncing and polling.
  length,      ///< A transfer on a stream moves only some of its bytes.
  count,
};

/// Which of the calls fail.
struct pattern_of_failure {
  static pattern_of_failure only(int call) { return {call, call, 1}; }
  static pattern_of_failure from(int call) { return {call, INT32_MAX, 1}; }
  static pattern_of_failure one_in(int odds) { return {0, INT32_MAX, odds}; }

  int first, last, odds;
};

/// While it lives, calls at `where` fail with `error`. A site has one fault at a time.
class fault {
 public:
  fault(site where, pattern_of_failure when, int error = 0) noexcept;
  fault(const fault&) = delete;
  fault& operator=(const fault&) = delete;
  ~fault();

  /// How many calls it has made fail.
  [[nodiscard]] int strikes() const noexcept;

 private:
  site where_;
};

/// Counts a call, and says whether it must fail.
bool strikes(site where) noexcept;

/// How often a ring has been seen with more completions than it has slots.
int overflows_seen() noexcept;

/// How many sleeps in a ring have counted as waiting for the disk, on a kernel that can be told not
/// to count them.
int needless_iowaits() noexcept;

}  // namespace test
