// How many threads of this process could run the program's code.
#pragma once

#include <goro/detail/os/text.hpp>
#include <goro/detail/os/unique_fd.hpp>

#include <dirent.h>

#include <array>
#include <cstdio>

/// Present only with ThreadSanitizer's library, which has a thread of its own.
extern "C" [[gnu::weak]] void __tsan_init();  // NOLINT(*-identifier-naming)

namespace goro::detail {

/// A field of a `stat` file, numbered as in proc(5). 0 if it cannot be read.
[[gnu::cold]] inline std::int64_t read_stat_field(const char* path, int number) noexcept {
  std::array<char, 512> buffer{};
  std::string_view stat = read_start(path, buffer);
  stat.remove_prefix(stat.rfind(')') + 1);  // The name is field 2, and may hold anything.
  for (int field = 2; field < number; ++field) take_until(stat, ' ');
  return parse_number<std::int64_t>(take_until(stat, ' ')).value_or(0);
}

/// Never too low, provided that io_uring starts no worker meanwhile. Nothing without /proc.
///
/// The total is one atomic figure, where a listing could miss a thread that starts another and
/// ends.
[[gnu::cold]] inline std::optional<std::size_t> count_program_threads() noexcept {
  constexpr int flags_field = 9, threads_field = 20;
  constexpr int io_worker_flag = 0x10;
  std::int64_t count = read_stat_field("/proc/self/stat", threads_field);
  if (count == 0) return std::nullopt;  // qemu-user makes this file up.
  DIR* const tasks = opendir("/proc/self/task");
  if (!tasks) return std::nullopt;
  while (const dirent* const task = readdir(tasks)) {  // NOLINT(concurrency-mt-unsafe): not shared
    std::array<char, 64> path{};
    (void)std::snprintf(path.data(), path.size(), "/proc/self/task/%.20s/stat", task->d_name);
    if (read_stat_field(path.data(), flags_field) & io_worker_flag) --count;
  }
  closedir(tasks);
  return static_cast<std::size_t>(count - (&__tsan_init ? 1 : 0));
}

}  // namespace goro::detail
