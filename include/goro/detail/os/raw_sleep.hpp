// ThreadSanitizer puts a signal's handler off until its thread next calls into the sanitizer,
// unless it knows that the thread sleeps. It cannot see a bare system call, so a signal that came
// just before one would wait for as long as the sleep, which may in turn be waiting for the
// handler.
#pragma once

// Sanitizers have these from LLVM 19. They mark a sleep of any kind, and ignore their arguments.
// NOLINTBEGIN(*-identifier-naming,*-named-parameter)
extern "C" [[gnu::weak]] void __sanitizer_syscall_pre_impl_futex(long, long, long, long, long,
                                                                 long);
extern "C" [[gnu::weak]] void __sanitizer_syscall_post_impl_futex(long, long, long, long, long,
                                                                  long, long);
// NOLINTEND(*-identifier-naming,*-named-parameter)

namespace goro::detail {

/// Lives while the thread sleeps in a system call that is not one of the C library's functions.
class raw_sleep {
 public:
  raw_sleep() noexcept {
    if (&__sanitizer_syscall_pre_impl_futex) __sanitizer_syscall_pre_impl_futex(0, 0, 0, 0, 0, 0);
  }
  raw_sleep(const raw_sleep&) = delete;
  raw_sleep& operator=(const raw_sleep&) = delete;
  ~raw_sleep() {
    if (&__sanitizer_syscall_post_impl_futex)
      __sanitizer_syscall_post_impl_futex(0, 0, 0, 0, 0, 0, 0);
  }
};

}  // namespace goro::detail
