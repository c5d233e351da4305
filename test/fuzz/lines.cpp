// A buffered_reader gives the lines and bytes that a simple model does, whatever its capacity,
// however the bytes arrive and wherever a read fails in between.
#include <goro/io/buffered_reader.hpp>
#include <goro/runtime/runtime.hpp>

#include "fuzz.hpp"

namespace {

struct choppy_source {
  goro::task<goro::result<std::size_t>> read(std::span<std::byte> room) {
    MUST(!room.empty());
    if (dice.below(8) == 0) co_return std::errc::timed_out;
    if (rest.empty()) co_return goro::errc::eof;
    const std::size_t most = std::min(room.size(), 1 + dice.below(longest));
    const std::size_t count = rest.copy(reinterpret_cast<char*>(room.data()), most);
    rest.remove_prefix(count);
    co_return count;
  }

  std::string_view rest;
  std::size_t longest;
  fuzz::dice dice;
};

using reader = goro::buffered_reader<choppy_source>;

/// Takes a line from `rest` as `read_line` must.
goro::result<std::string> model_line(std::string_view& rest, std::size_t limit) {
  if (rest.empty()) return goro::errc::eof;
  const std::size_t end = std::min(rest.find('\n'), rest.size());
  std::string_view line = rest.substr(0, end);
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.size() > limit) return goro::errc::line_too_long;
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return std::string(line);
}

goro::task<> check_bytes(reader& in, std::string_view& rest, std::size_t size, bool exact) {
  std::string room(size, '\0');
  std::size_t count = 0;
  if (exact) {
    const goro::io_result got = co_await in.read_exact(room);
    count = got.count();
    MUST(got.has_value() == (count == size));
    MUST(got.error() != goro::errc::eof || count == rest.size());
  } else {
    const goro::result<std::size_t> got = co_await in.read(room);
    count = got.value_or(0U);
    MUST(got.has_value() == (count > 0));
    MUST(got.error() != goro::errc::eof || rest.empty());
  }
  MUST(rest.starts_with(room.substr(0, count)));
  rest.remove_prefix(count);
}

goro::task<> check(std::string_view rest) {
  const std::size_t capacity = fuzz::take_byte(rest), limit = fuzz::take_byte(rest);
  const std::size_t longest = 1 + fuzz::take_byte(rest);
  fuzz::dice dice(fuzz::take_byte(rest));
  reader in({rest, longest, dice}, capacity);
  for (;;) {
    MUST(rest.starts_with(in.buffered()));
    MUST(in.buffered().size() <= std::max(2 * capacity, 2 * limit + 4));
    const goro::result<std::string> line = co_await in.read_line(limit);
    if (line.error() == std::errc::timed_out) continue;
    const goro::result<std::string> wanted = model_line(rest, limit);
    MUST(line.error() == wanted.error() && (!line || *line == *wanted));
    if (line.error() == goro::errc::eof) break;
    if (!line || dice.below(4) == 0) {
      co_await check_bytes(in, rest, 1 + dice.below(2 * capacity + 1), dice.below(2) == 0);
    }
  }
}

}  // namespace

FUZZ_TARGET {
  static goro::runtime runtime({.procs = 1});
  runtime.block_on(check, input);
}
