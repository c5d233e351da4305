// The servers' command lines: `--name value` pairs.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <chrono>
#include <map>
#include <stdexcept>
#include <string>

namespace servers {

/// A mistake throws `std::invalid_argument`, whose message says what was expected.
class flags {
 public:
  using table = std::map<std::string, std::string>;

  flags(int argc, char** argv, table defaults) : values_(std::move(defaults)) {
    std::string usage = "the flags, with their defaults, are";
    for (const auto& [name, value] : values_) usage += fmt::format("\n  {} {}", name, value);
    for (int at = 1; at < argc; at += 2) {
      if (!values_.contains(argv[at])) fail("unknown flag {}: {}", argv[at], usage);
      if (at + 1 == argc) fail("{} needs a value", argv[at]);
      values_[argv[at]] = argv[at + 1];
    }
  }

  [[nodiscard]] const std::string& text(const std::string& name) const { return values_.at(name); }

  [[nodiscard]] int positive(const std::string& name) const {
    const std::string& digits = text(name);
    int value = 0;
    const char* const end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, value).ptr != end || value <= 0) {
      fail("{} needs a whole number above zero, not '{}'", name, digits);
    }
    return value;
  }

  [[nodiscard]] std::chrono::milliseconds milliseconds(const std::string& name) const {
    return std::chrono::milliseconds(positive(name));
  }

 private:
  template <class... Args>
  [[noreturn]] static void fail(fmt::format_string<Args...> message, Args&&... args) {
    throw std::invalid_argument(fmt::format(message, std::forward<Args>(args)...));
  }

  table values_;
};

}  // namespace servers
