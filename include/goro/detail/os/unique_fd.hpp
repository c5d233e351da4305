#pragma once

#include <goro/base/config.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <span>
#include <string_view>
#include <utility>

namespace goro::detail {

/// Owns a file descriptor. A negative one is empty.
class unique_fd {
 public:
  explicit unique_fd(int fd = -1) noexcept : fd_(fd) {}
  unique_fd(unique_fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  unique_fd& operator=(unique_fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~unique_fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_;
};

/// The start of a kernel pseudo-file, or nothing if it cannot be read. It does not allocate.
inline std::string_view read_start(const char* path, std::span<char> buffer) noexcept {
  const unique_fd file(::open(path, O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? ::read(file.get(), buffer.data(), buffer.size()) : 0;
  return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

}  // namespace goro::detail
