// Reading dumps in tests.
#pragma once

#include "support.hpp"

namespace test {

inline std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

#define EXPECT_IN(text, ...) ::test::expect_message(text, __VA_ARGS__, __FILE__, __LINE__)

/// The dump, once `count` goroutines wait.
inline goro::task<std::string> dump_when_waiting(std::size_t count) {
  while (goro::stats().waiting < count) co_await goro::sleep(1ms);
  co_return goro::dump();
}

}  // namespace test
