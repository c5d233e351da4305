// The scheduler and its diagnostics, compiled once. Define GORO_SEPARATE_RUNTIME for every file of
// a program, and include this in exactly one. See docs/install.md.
#pragma once

#include <goro/runtime/engine.hpp>

namespace goro::detail {

template class basic_engine<>;
template std::string describe_goroutines<>(scheduler&, std::source_location);

}  // namespace goro::detail
