// Completing `options` from the environment and the machine, and refusing bad ones.
#pragma once

#include <goro/base/errors.hpp>
#include <goro/base/options.hpp>
#include <goro/detail/os/cpu_count.hpp>

#include <strings.h>

#include <algorithm>

namespace goro::detail {

/// Empty if it is unset or blank.
inline std::string environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): only read
  return std::string(trim(value ? value : ""));
}

inline void check_procs(int procs, const char* name) {
  if (procs >= 1 && procs <= max_procs) return;
  std::string complaint;
  append(complaint, "goro: %s must be from 1 to %d, and is %d", name, max_procs, procs);
  throw_panic(complaint.c_str());
}

[[gnu::cold]] inline int default_procs() {
  const std::string text = environment("GORO_PROCS");
  if (text.empty()) return std::min({affinity_cpus(), quota_cpus(), max_procs});
  const std::int64_t procs = parse_number<std::int64_t>(text).value_or(0);
  if (procs >= 1 && procs <= max_procs) return static_cast<int>(procs);
  std::string complaint;
  append(complaint, R"(goro: GORO_PROCS must be a whole number from 1 to %d, and is "%s")",
         max_procs, text.c_str());
  throw_panic(complaint.c_str());
}

[[gnu::cold]] inline backend default_backend() {
  const std::string text = environment("GORO_BACKEND");
  const auto is = [&](const char* name) { return strcasecmp(text.c_str(), name) == 0; };
  if (is("") || is("automatic") || is("auto")) return backend::automatic;
  if (is("uring") || is("io_uring")) return backend::uring;
  if (is("epoll")) return backend::epoll;
  std::string complaint;
  append(complaint, R"(goro: GORO_BACKEND must be automatic, uring or epoll, and is "%s")",
         text.c_str());
  throw_panic(complaint.c_str());
}

[[gnu::cold]] inline options complete(options given) {
  if (given.procs == 0) given.procs = default_procs();
  check_procs(given.procs, "options::procs");
  if (given.backend == backend::automatic) given.backend = default_backend();
  if (!given.preempt_signal) given.preempt_signal = SIGURG;
  if (given.max_threads < 1) throw_panic("goro: options::max_threads must be at least 1");
  if (given.time_slice.count() <= 0) throw_panic("goro: options::time_slice must be above zero");
  if (given.ring_entries < 2 || given.ring_entries > 16384) {
    throw_panic("goro: options::ring_entries must be from 2 to 16384");
  }
  return given;
}

}  // namespace goro::detail
