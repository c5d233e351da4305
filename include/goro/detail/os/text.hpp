// The little parsing that settings, addresses and cgroup files need.
#pragma once

#include <goro/base/config.hpp>

#include <charconv>
#include <memory>
#include <optional>
#include <string_view>

namespace goro::detail {

inline std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view blank = " \t\r\n";
  const auto first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) - first + 1);
}

/// Removes and gives the text before the first `separator`, or all of it if there is none.
inline std::string_view take_until(std::string_view& text, char separator) noexcept {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(field.size() < text.size() ? field.size() + 1 : field.size());
  return field;
}

/// A decimal number that fits `T`, with nothing but blanks around it.
template <class T>
std::optional<T> parse_number(std::string_view text) noexcept {
  text = trim(text);
  T value{};
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc{} || end != last) return std::nullopt;
  return value;
}

}  // namespace goro::detail
