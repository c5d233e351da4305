// Waiting on another library's descriptor. goro neither closes it nor changes its flags, and its
// owner may close it as soon as the wait has ended. Each wait can be a case of `select`.
#pragma once

#include <goro/io/io_wait.hpp>

#include <sys/stat.h>

namespace goro {
namespace detail {

inline readiness foreign_readiness(int fd, io_kind which) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return readiness(os_error());
  // It is always ready, and closing a copy would release the owner's record locks.
  if (S_ISREG(status.st_mode)) return readiness(std::error_code());
  result<shared<descriptor>> copy = duplicate_descriptor(fd);
  return copy ? readiness(std::move(*copy), which) : readiness(copy.error());
}

}  // namespace detail

/// Waits until `fd` has something to read, or an end or an error to report. Gives a `result<>`.
inline detail::readiness readable(int fd) {
  return detail::foreign_readiness(fd, detail::io_kind::poll_in);
}

/// Waits until a write to `fd` would make progress or fail. Gives a `result<>`.
inline detail::readiness writable(int fd) {
  return detail::foreign_readiness(fd, detail::io_kind::poll_out);
}

}  // namespace goro
