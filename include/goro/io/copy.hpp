#pragma once

#include <goro/io/concepts.hpp>

#include <array>
#include <memory>

namespace goro {
namespace detail {

inline constexpr std::size_t copy_chunk = std::size_t{32} << 10;

template <class Writer, class Reader>
task<io_result> copy_stream(Writer to, Reader from) {
  const auto storage = std::make_unique_for_overwrite<std::array<std::byte, copy_chunk>>();
  const std::span<std::byte> chunk(*storage);
  for (std::size_t total = 0;;) {
    const result<std::size_t> got = co_await from.read(chunk);
    if (got.error() == errc::eof) co_return io_result(total);
    if (!got) co_return io_result(total, got.error());
    const io_result put = co_await to.write(std::span<const std::byte>(chunk.first(*got)));
    total += put.count();
    if (!put) co_return io_result(total, put.error());
  }
}

}  // namespace detail

/// Copies until `from` ends, which is success, or either fails. The count is of the bytes written:
/// after a failed or cancelled write, up to 32 KiB more may have been read. It neither flushes nor
/// closes `to`. A named argument is borrowed, and a temporary is kept.
template <writer Writer, reader Reader>
task<io_result> copy(Writer&& to, Reader&& from) {
  return detail::copy_stream<Writer, Reader>(std::forward<Writer>(to), std::forward<Reader>(from));
}

}  // namespace goro
