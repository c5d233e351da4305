// The little parsing and formatting that settings, addresses, cgroup files and dumps need.
#pragma once

#include <goro/base/config.hpp>

#include <charconv>
#include <cstdarg>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

namespace goro::detail {

/// Adds to `text` what `printf` would print. Unlike `fmt::format` it is one function for all
/// arguments, and leaves its caller no temporary to destroy, so cold code stays cheap to compile.
[[gnu::cold, gnu::format(printf, 2, 3)]] inline void append(std::string& text, const char* format,
                                                            ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const int length = std::vsnprintf(nullptr, 0, format, arguments);
  va_end(arguments);
  if (length <= 0) return;
  const std::size_t before = text.size(), added = static_cast<std::size_t>(length);
  text.append(added, ' ');
  va_start(arguments, format);
  (void)std::vsnprintf(text.data() + before, added + 1, format, arguments);
  va_end(arguments);
}

[[gnu::noinline]] inline std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view blank = " \t\r\n";
  const auto first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) - first + 1);
}

/// Removes and gives the text before the first `separator`, or all of it if there is none.
[[gnu::noinline]] inline std::string_view take_until(std::string_view& text,
                                                     char separator) noexcept {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(field.size() < text.size() ? field.size() + 1 : field.size());
  return field;
}

/// A decimal number that fits `T`, with nothing but blanks around it.
template <class T>
std::optional<T> parse_number(std::string_view text) noexcept {
  text = trim(text);
  T value{};
  const char* const last = text.data() + text.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `last` bounds it
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

}  // namespace goro::detail
