// Expected failures are `std::error_code` values. Bugs are exceptions derived from `panic`.
#pragma once

#include <goro/base/config.hpp>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <source_location>
#include <stdexcept>
#include <string>
#include <system_error>

namespace goro {

/// The failures that have no `std::errc` of their own.
enum class errc : unsigned char {
  closed = 1,      ///< The channel or socket was closed.
  would_block,     ///< A `try_` call would have had to wait.
  eof,             ///< The stream ended.
  missing_port,    ///< The address has no ":port".
  invalid_port,    ///< The port is not a number from 0 to 65535.
  invalid_host,    ///< The part before the port is malformed.
  line_too_long,   ///< `read_line` met its limit before the end of the line.
  broken_promise,  ///< Every copy of a `promise` was dropped before one completed it.
};

namespace detail {

class GORO_SHARED error_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "goro"; }

  [[nodiscard]] std::string message(int code) const override {
    return words_for(static_cast<errc>(code));
  }

 private:
  static const char* words_for(errc code) noexcept {
    switch (code) {
      case errc::closed: return "use of a closed channel or connection";
      case errc::would_block: return "the operation would have to wait";
      case errc::eof: return "end of stream";
      case errc::missing_port: return "missing port in address: write host:port or :port";
      case errc::invalid_port: return "invalid port in address: it must be from 0 to 65535";
      case errc::invalid_host:
        return "invalid host in address: write it as in 127.0.0.1:80 or [::1]:80";
      case errc::line_too_long: return "the line is longer than the limit";
      case errc::broken_promise: return "the promise was dropped unfulfilled";
    }
    return "unknown goro error";
  }
};

GORO_SHARED inline const error_category the_error_category;

}  // namespace detail

inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), detail::the_error_category};
}

/// A bug in the program: what would be a panic in Go.
class GORO_SHARED panic : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// A send on, or a second close of, a closed channel.
class GORO_SHARED closed_channel : public panic {
 public:
  using panic::panic;
};

/// A goroutine's `task` frames outgrew `options::max_stack`.
class GORO_SHARED stack_overflow : public panic {
 public:
  using panic::panic;
};

/// Every goroutine waits, and nothing can ever wake one. `what()` has the dump.
class GORO_SHARED deadlock : public panic {
 public:
  using panic::panic;
};

/// A wait ended because its context did. `code()` is `operation_canceled` or `timed_out`.
class GORO_SHARED cancelled : public std::system_error {
 public:
  explicit cancelled(std::error_code why = std::make_error_code(std::errc::operation_canceled))
      : std::system_error(why) {}
};

namespace detail {

/// Whether a context made this error. The kernel's ETIMEDOUT is in another category.
inline bool is_cancellation(std::error_code error) noexcept {
  return error == std::make_error_code(std::errc::operation_canceled) ||
         error == std::make_error_code(std::errc::timed_out);
}

[[noreturn, gnu::cold]] inline void throw_error(std::error_code error) {
  if (is_cancellation(error)) throw cancelled(error);
  throw std::system_error(error);
}

template <class Panic = panic>
[[noreturn, gnu::cold, gnu::noinline]] void throw_panic(const char* message) {
  throw Panic(message);
}

/// For a plain call, which no `co_await` would place in the program.
template <class Panic = panic>
[[noreturn, gnu::cold, gnu::noinline]] void throw_panic(const char* message,
                                                        std::source_location where) {
  std::array<char, 1024> text{};
  (void)std::snprintf(text.data(), text.size(), "%s (called at %s:%u)", message, where.file_name(),
                      where.line());
  throw Panic(text.data());
}

/// Whether there is an exception, and it is an `Exception`.
template <class Exception>
bool is_thrown(const std::exception_ptr& thrown) noexcept {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Exception&) {
    return true;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is of another type
  }
  return false;
}

/// Prints what led up to an abort. The first runtime sets it, so only code that starts one compiles
/// the dump.
GORO_SHARED inline constinit std::atomic<void (*)(const std::exception_ptr&) noexcept>
    the_last_words;

[[noreturn, gnu::cold]] inline void abort_with_dump(const std::exception_ptr& cause) noexcept {
  if (const auto say = the_last_words.load()) say(cause);
  std::abort();
}

/// For a bug found where nothing can be thrown.
[[noreturn, gnu::cold]] inline void fatal(const char* message) noexcept {
  (void)std::fprintf(stderr, "goro: fatal: %s\n", message);
  abort_with_dump(nullptr);
}

inline std::error_code os_error(int number = errno) noexcept {
  return {number, std::system_category()};
}

}  // namespace detail
}  // namespace goro

template <>
struct std::is_error_code_enum<goro::errc> : std::true_type {};
