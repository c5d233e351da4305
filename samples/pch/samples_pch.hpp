// Compiled once, ahead of every sample.
#include <goro/goro.hpp>
