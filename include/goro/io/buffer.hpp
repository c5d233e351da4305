// What I/O calls accept as a buffer: any contiguous range of bytes or chars.
#pragma once

#include <goro/base/config.hpp>

#include <cstddef>
#include <ranges>
#include <span>
#include <string_view>

namespace goro::detail {

template <class T>
concept byte_like = sizeof(T) == 1 && !std::same_as<T, bool> &&
                    (std::is_integral_v<T> || std::same_as<T, std::byte>);

template <class Range>
concept byte_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                     byte_like<std::ranges::range_value_t<Range>>;

template <class Range>
concept input_buffer =
    byte_range<Range> &&
    !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

template <class Bytes>
concept output_buffer = byte_range<Bytes> || std::convertible_to<Bytes, const char*>;

template <input_buffer Range>
std::span<std::byte> room_in(Range&& buffer) noexcept {
  return std::as_writable_bytes(std::span(std::ranges::data(buffer), std::ranges::size(buffer)));
}

/// A string literal or a C string is taken without its NUL.
template <output_buffer Bytes>
std::span<const std::byte> bytes_of(Bytes&& bytes) noexcept {
  using plain = std::remove_reference_t<Bytes>;
  if constexpr (!byte_range<Bytes>) {
    return bytes_of(std::string_view(bytes));
  } else {
    std::size_t size = std::ranges::size(bytes);
    if constexpr (std::is_same_v<std::remove_extent_t<plain>, const char> ||
                  std::is_same_v<std::remove_extent_t<plain>, const char8_t>) {
      if (bytes[size - 1] == 0) --size;
    }
    return std::as_bytes(std::span(std::ranges::data(bytes), size));
  }
}

}  // namespace goro::detail
