// The scheduler, compiled once for all the samples and tests.
#include <goro/separate_runtime.hpp>
