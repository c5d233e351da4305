// How many CPUs this process can really use: its affinity mask and its cgroups' quotas.
#pragma once

#include <goro/detail/os/text.hpp>
#include <goro/detail/os/unique_fd.hpp>

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <string>

namespace goro::detail {

inline int affinity_cpus() noexcept {
  std::array<cpu_set_t, 8> mask{};  // Room for the 8192 CPUs that the kernel can have.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

namespace cgroup {

inline constexpr int unlimited = INT_MAX;

[[gnu::cold]] inline std::string read_whole(const char* directory, const char* name) {
  std::string path;
  append(path, "%s/%s", directory, name);
  const unique_fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; file && (size = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return text;
}

/// Whole CPUs, rounded up. "max", -1 and anything malformed mean no limit.
[[gnu::cold]] inline int quota_cpus(std::string_view quota_text,
                                    std::string_view period_text) noexcept {
  const std::int64_t quota = parse_number<std::int64_t>(quota_text).value_or(0);
  const std::int64_t period = parse_number<std::int64_t>(period_text).value_or(0);
  if (quota <= 0 || period <= 0) return unlimited;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, unlimited));
}

[[gnu::cold]] inline int directory_cpus(const char* directory, bool version_2) {
  if (!version_2) {
    return quota_cpus(read_whole(directory, "cpu.cfs_quota_us"),
                      read_whole(directory, "cpu.cfs_period_us"));
  }
  const std::string text = read_whole(directory, "cpu.max");
  std::string_view rest = trim(text);
  const std::string_view quota = take_until(rest, ' ');
  return quota_cpus(quota, rest);
}

[[gnu::cold]] inline bool lists_cpu(std::string_view controllers) noexcept {
  while (!controllers.empty()) {
    if (take_until(controllers, ',') == "cpu") return true;
  }
  return false;
}

/// The process's group in one hierarchy, from lines of "id:controllers:path", or nothing.
[[gnu::cold]] inline std::string_view group_path(std::string_view groups, bool version_2) {
  while (!groups.empty()) {
    std::string_view line = take_until(groups, '\n');  // A group's name may end in a blank.
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    if (line.starts_with('/') && (version_2 ? controllers.empty() : lists_cpu(controllers))) {
      return line;
    }
  }
  return {};
}

/// mountinfo writes a space, tab, newline or backslash in a path as three octal digits.
[[gnu::cold]] inline std::string unescape(std::string_view path) {
  std::string plain(take_until(path, '\\'));
  while (path.size() >= 3) {
    plain += static_cast<char>((path[0] - '0') * 64 + (path[1] - '0') * 8 + (path[2] - '0'));
    path.remove_prefix(3);
    plain += take_until(path, '\\');
  }
  return plain;
}

/// The tightest quota, from the process's group up to the mount, for one line of mountinfo:
/// "id parent device root mount-point options... - type source super-options".
[[gnu::cold]] inline int mount_cpus(std::string_view line, std::string_view groups,
                                    const char* prefix) {
  const auto dash = line.find(" - ");
  if (dash == std::string_view::npos) return unlimited;
  std::string_view tail = trim(line.substr(dash + 3));
  const std::string_view type = take_until(tail, ' ');
  take_until(tail, ' ');
  const bool version_2 = type == "cgroup2";
  if (!version_2 && !(type == "cgroup" && lists_cpu(tail))) return unlimited;

  for (int field = 0; field < 3; ++field) take_until(line, ' ');
  const std::string root = unescape(take_until(line, ' '));
  const std::string mount = unescape(take_until(line, ' '));
  std::string_view path = group_path(groups, version_2);
  if (path.empty() || !path.starts_with(root)) return unlimited;
  if (root != "/") path.remove_prefix(root.size());
  if (!path.empty() && !path.starts_with('/')) return unlimited;

  for (int cpus = unlimited;; path = path.substr(0, path.rfind('/'))) {
    std::string directory;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the precision bounds it
    append(directory, "%s%s%.*s", prefix, mount.c_str(), int(path.size()), path.data());
    cpus = std::min(cpus, directory_cpus(directory.c_str(), version_2));
    if (path.empty()) return cpus;
  }
}

}  // namespace cgroup

/// The tightest CPU quota on this process. `prefix` goes before every path.
[[gnu::cold]] inline int quota_cpus(const char* prefix = "") {
  const std::string groups = cgroup::read_whole(prefix, "proc/self/cgroup");
  const std::string mounts = cgroup::read_whole(prefix, "proc/self/mountinfo");
  int cpus = cgroup::unlimited;
  for (std::string_view rest = mounts; !rest.empty();) {
    cpus = std::min(cpus, cgroup::mount_cpus(take_until(rest, '\n'), groups, prefix));
  }
  return cpus;
}

}  // namespace goro::detail
