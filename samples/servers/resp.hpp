// The Redis protocol, RESP2, as a server sees it. It does no I/O and needs nothing of goro.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace resp {

inline std::optional<std::int64_t> to_integer(std::string_view digits) {
  std::int64_t value = 0;
  const char* const end = std::to_address(digits.end());
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// Parses requests: arrays of bulk strings, or lines of words without quoting. The outcome does not
/// depend on how the input is cut into pieces, and a long request is not scanned again for each.
class parser {
 public:
  static constexpr std::size_t largest_request = std::size_t{4} << 20;
  static constexpr std::size_t most_words = 1 << 16, longest_inline = 1 << 16;

  enum class status : std::uint8_t { complete, incomplete, invalid };

  /// `input` starts with a request. After `incomplete`, call again with the same bytes and more;
  /// they may have moved. After `complete`, drop `size()` bytes. `invalid` is final.
  status parse(std::string_view input) {
    if (status_ == status::complete) start_over();
    if (status_ == status::incomplete && !input.empty()) {
      input.front() == '*' ? parse_array(input) : parse_inline(input);
    }
    return status_;
  }

  /// Of a complete request. The words point into the input, and there may be none.
  [[nodiscard]] std::span<const std::string_view> words() const { return words_; }
  [[nodiscard]] std::size_t size() const { return position_; }

  [[nodiscard]] std::string_view error() const { return error_; }

 private:
  struct place {
    std::size_t start, size;
  };

  void start_over() {
    status_ = status::incomplete;
    position_ = 0;
    places_.clear();
    words_.clear();
  }

  void fail(std::string_view why) {
    status_ = status::invalid;
    error_ = why;
  }

  void parse_inline(std::string_view input) {
    input = input.substr(0, longest_inline);
    const std::size_t newline = input.find('\n', position_);
    if (newline == std::string_view::npos) {
      position_ = input.size();
      if (position_ == longest_inline) fail("too big inline request");
      return;
    }
    constexpr std::string_view blanks = " \t\r\n";
    for (std::size_t start = 0; (start = input.find_first_not_of(blanks, start)) < newline;) {
      words_.push_back(input.substr(start, input.find_first_of(blanks, start) - start));
      start += words_.back().size();
    }
    position_ = newline + 1;
    status_ = status::complete;
  }

  void parse_array(std::string_view input) {
    if (position_ == 0) {
      const auto count = parse_length(input, position_, most_words, "invalid multibulk length");
      if (!count) return;
      word_count_ = *count;
    }
    while (places_.size() < word_count_) {
      if (!parse_bulk(input)) return;
    }
    for (const auto [start, size] : places_) words_.push_back(input.substr(start, size));
    status_ = status::complete;
  }

  bool parse_bulk(std::string_view input) {
    std::size_t start = position_;
    if (start == input.size()) return false;
    if (input[start] != '$') return fail("expected '$'"), false;
    const auto size = parse_length(input, start, largest_request, "invalid bulk length");
    if (!size) return false;
    const std::size_t end = start + *size + 2;
    if (end > largest_request) return fail("too big request"), false;
    if (end > input.size()) return false;
    if (input.substr(end - 2, 2) != "\r\n") return fail("expected CRLF after a bulk"), false;
    places_.push_back({start, *size});
    position_ = end;
    return true;
  }

  /// Reads a line such as "$12\r\n", and moves `at` past it if it is whole and valid.
  std::optional<std::size_t> parse_length(std::string_view input, std::size_t& at,
                                          std::size_t largest, std::string_view complaint) {
    constexpr std::size_t longest_line = 12;
    const std::string_view line = input.substr(at + 1, longest_line);
    const std::size_t end = line.find("\r\n");
    if (end == std::string_view::npos && line.size() < longest_line) return std::nullopt;
    const std::int64_t length = to_integer(line.substr(0, end)).value_or(-1);
    if (end == std::string_view::npos || length < 0 || std::cmp_greater(length, largest)) {
      return fail(complaint), std::nullopt;
    }
    at += end + 3;
    return static_cast<std::size_t>(length);
  }

  status status_ = status::incomplete;
  std::size_t position_ = 0;  ///< What comes before it has been parsed.
  std::size_t word_count_ = 0;
  std::vector<place> places_;
  std::vector<std::string_view> words_;
  std::string_view error_;
};

/// Gathers replies.
class writer {
 public:
  /// `text` must have no line break.
  writer& simple(std::string_view text) { return line("+", text); }
  writer& error(std::string_view text) { return line("-", text); }

  writer& integer(std::integral auto value) { return number(":", value); }
  writer& array(std::size_t count) { return number("*", count); }
  writer& bulk(std::string_view value) { return number("$", value.size()).line("", value); }
  writer& null() { return line("$", "-1"); }

  std::string bytes;

 private:
  writer& line(std::string_view type, std::string_view text) {
    bytes.append(type).append(text).append("\r\n");
    return *this;
  }

  writer& number(std::string_view type, std::integral auto value) {
    std::array<char, 20> digits{};
    char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    return line(type, {digits.data(), end});
  }
};

}  // namespace resp
