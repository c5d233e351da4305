// Pipes. See stream.hpp for reading, writing and closing.
#pragma once

#include <goro/io/stream.hpp>

namespace goro {

class pipe_reader : public detail::reading_end<detail::descriptor_handle, detail::io_kind::read> {
 public:
  using reading_end::reading_end;
};

/// A write with no reader left gives `std::errc::broken_pipe`, and raises no signal.
class pipe_writer
    : public detail::writing_end<detail::descriptor_handle, detail::io_kind::write_pipe> {
 public:
  using writing_end::writing_end;
};

struct pipe_ends {
  pipe_reader reader;
  pipe_writer writer;
};

/// Both ends are non-blocking and are closed by `exec`.
inline result<pipe_ends> pipe() {
  using namespace detail;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return os_error();
  unique_fd out(ends[0]), in(ends[1]);
  return pipe_ends{pipe_reader(share_descriptor(std::move(out))),
                   pipe_writer(share_descriptor(std::move(in)))};
}

}  // namespace goro
