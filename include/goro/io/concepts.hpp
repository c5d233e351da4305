// What `copy` and the buffers ask of a stream. Sockets, pipes and files fit, and so can a program's
// own types.
#pragma once

#include <goro/base/result.hpp>
#include <goro/task/task.hpp>

#include <span>

namespace goro {

/// `co_await source.read(buffer)` gives a count above zero, or `errc::eof` at the end.
template <class T>
concept reader = requires(T& source, std::span<std::byte> buffer) {
  requires std::same_as<detail::await_result<decltype(source.read(buffer))>, result<std::size_t>>;
};

/// `co_await sink.write(bytes)` writes them all, or says how far it got and why.
template <class T>
concept writer = requires(T& sink, std::span<const std::byte> bytes) {
  requires std::same_as<detail::await_result<decltype(sink.write(bytes))>, io_result>;
};

namespace detail {

/// `read_exact` for a reader that has only `read`.
template <class Reader>
task<io_result> read_fully(Reader source, std::span<std::byte> room) {
  std::size_t count = 0;
  while (count < room.size()) {
    const result<std::size_t> more = co_await source.read(room.subspan(count));
    if (!more) co_return io_result(count, more.error());
    count += *more;
  }
  co_return io_result(count);
}

}  // namespace detail
}  // namespace goro
