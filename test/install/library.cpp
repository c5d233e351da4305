// A shared library with hidden visibility, which host.cpp links or loads.
#include "library.hpp"

namespace {

goro::task<> add_one(goro::chan<int> in, goro::chan<int> out) {
  while (const auto n = co_await in.recv()) co_await out.send(*n + 1);
  out.close();
}

goro::task<std::error_code> close_twice(goro::chan<int> closed) {
  try {
    closed.close();
  } catch (const goro::closed_channel&) {
    co_return closed.try_recv().error();
  }
  co_return std::error_code();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const library library_functions{
    [] { return goro::num_goroutines(); },
    [](goro::chan<int> in, goro::chan<int> out) { goro::go(add_one, in, out); },
    close_twice,
};
