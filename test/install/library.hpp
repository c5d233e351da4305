#pragma once

#include <goro/goro.hpp>

struct library {
  std::size_t (*count_goroutines)();
  void (*start_stage)(goro::chan<int> in, goro::chan<int> out);
  goro::task<std::error_code> (*close_twice)(goro::chan<int> closed);
};
