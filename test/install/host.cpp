// host count|pipe|await LIBRARY...: uses goro together with copies of library.cpp.
#include "library.hpp"

#include <dlfcn.h>

// Ordinary names, which the headers behind goro's define as macros.
enum class ordinary : char { BLOCK_SIZE, EV_NONE, NR_OPEN };  // NOLINT(*-identifier-naming)

goro::task<> use(std::string_view how, std::span<char*> paths) {
  const goro::chan<int> first;
  goro::chan<int> last = first;
  for (const char* const path : paths) {
    void* const loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!loaded) throw std::runtime_error(path);
    const auto& functions = *static_cast<const library*>(dlsym(loaded, "library_functions"));
    if (how == "count") {
      fmt::print("{} goroutines\n", functions.count_goroutines());
    } else if (how == "pipe") {
      const goro::chan<int> in = std::exchange(last, goro::chan<int>());
      functions.start_stage(in, last);
    } else {
      const goro::chan<int> closed;
      closed.close();
      const std::error_code error = co_await functions.close_twice(closed);
      fmt::print("closed: {}\n", error == goro::errc::closed);
    }
  }
  if (how != "pipe") co_return;
  goro::go([first]() -> goro::task<> {
    for (int n = 0; n < 10'000; ++n) co_await first.send(0);
    first.close();
  });
  int sum = 0;
  while (const auto n = co_await last.recv()) sum += *n;
  fmt::print("sum {}\n", sum);
}

int main(int argc, char** argv) {
  goro::run({.procs = 4}, use, argv[1], std::span(argv + 2, argv + argc));
}
