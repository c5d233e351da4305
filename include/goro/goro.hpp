// goro: Go's concurrency for C++20. This is the one header that a program includes.
#pragma once

// GCC finds fault with any coroutine template that is given a lambda from another coroutine.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

#include <goro/base/defer.hpp>
#include <goro/base/errors.hpp>
#include <goro/base/options.hpp>
#include <goro/base/result.hpp>
#include <goro/io/buffered_reader.hpp>
#include <goro/io/buffered_writer.hpp>
#include <goro/io/copy.hpp>
#include <goro/io/file.hpp>
#include <goro/io/foreign.hpp>
#include <goro/io/memory_stream.hpp>
#include <goro/io/pipe.hpp>
#include <goro/io/signal.hpp>
#include <goro/net/tcp.hpp>
#include <goro/net/udp.hpp>
#include <goro/net/unix.hpp>
#include <goro/runtime/control.hpp>
#include <goro/runtime/dump.hpp>
#include <goro/runtime/run.hpp>
#include <goro/runtime/runtime.hpp>
#include <goro/runtime/stats.hpp>
#include <goro/runtime/trace.hpp>
#include <goro/sync/after_func.hpp>
#include <goro/sync/all.hpp>
#include <goro/sync/chan.hpp>
#include <goro/sync/cond.hpp>
#include <goro/sync/context.hpp>
#include <goro/sync/current_context.hpp>
#include <goro/sync/mutex.hpp>
#include <goro/sync/once.hpp>
#include <goro/sync/promise.hpp>
#include <goro/sync/rw_mutex.hpp>
#include <goro/sync/scope.hpp>
#include <goro/sync/select.hpp>
#include <goro/sync/semaphore.hpp>
#include <goro/sync/sleep.hpp>
#include <goro/sync/spawn.hpp>
#include <goro/sync/timer.hpp>
#include <goro/sync/wait_group.hpp>
#include <goro/sync/with.hpp>
#include <goro/task/blocking.hpp>
#include <goro/task/go.hpp>
#include <goro/task/task.hpp>
#include <goro/task/yield.hpp>
#include <goro/testing/simulate.hpp>

#include <fmt/core.h>

#pragma GCC diagnostic pop
