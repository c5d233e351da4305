// Counts the lines of files in parallel, and gathers the results under a mutex.
#include <goro/goro.hpp>

#include <fstream>
#include <map>
#include <string>
#include <vector>

// A read that blocks holds up no other goroutine: the processor moves to another thread.
std::string describe(const std::string& path) {
  std::ifstream file(path);
  if (!file) return "cannot be opened";
  int lines = 0;
  for (std::string line; std::getline(file, line);) ++lines;
  return file.bad() ? "cannot be read" : fmt::format("{} lines", lines);
}

goro::task<> app(std::vector<std::string> paths) {
  std::map<std::string, std::string> results;
  goro::mutex results_mutex;

  goro::wait_group readers;
  for (const auto& path : paths) {
    readers.go([&]() -> goro::task<> {
      auto description = describe(path);
      auto guard = co_await results_mutex.lock();
      results[path] = std::move(description);
    });
  }
  co_await readers.wait();  // The goroutines borrow from this frame, so it must outlast them.

  for (const auto& [path, description] : results) fmt::print("{}: {}\n", path, description);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fmt::print(stderr, "usage: parallel_files FILE...\n");
    return 2;
  }
  goro::run(app, std::vector<std::string>(argv + 1, argv + argc));
}

// Arguments: LICENSE samples/squares.cpp missing.txt
// Output:
// LICENSE: 21 lines
// missing.txt: cannot be opened
// samples/squares.cpp: 19 lines
