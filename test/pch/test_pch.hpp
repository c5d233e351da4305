// Compiled once, ahead of every test file.
#include <goro/goro.hpp>

#include "catch.hpp"
