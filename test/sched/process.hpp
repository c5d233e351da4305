// What the kernel says about this process.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>

namespace test::process {

/// A figure from /proc/self/status, such as "Threads:".
inline long status(const std::string& label) {
  std::ifstream file("/proc/self/status");
  long figure = 0;
  for (std::string word; file >> word;) {
    if (word == label && file >> figure) break;
  }
  return figure;
}

inline long threads() { return status("Threads:"); }

inline bool has_thread(pid_t id) { return tgkill(getpid(), id, 0) == 0; }

/// Without code, which comes in on first use, in pieces whose size depends on the page cache.
inline long resident_bytes() { return status("RssAnon:") * 1024; }

/// The threads that run goroutines, or are spares.
inline int workers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task.path() / "comm") >> name && name == "goro-worker") ++count;
  }
  return count;
}

/// How often its threads have gone to sleep, and so been woken.
inline long sleeps() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw;
}

inline std::chrono::nanoseconds cpu_time(clockid_t clock = CLOCK_PROCESS_CPUTIME_ID) {
  timespec time{};
  (void)clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace test::process
