// What a runtime reads as it starts: cgroup files and the environment. Any text gives a usable
// count or an error that names the setting, and well-formed text gives what it says.
#include <goro/runtime/settings.hpp>

#include "fuzz.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <cstring>
#include <map>

namespace detail = goro::detail;

namespace {

std::map<std::string, std::string, std::less<>> the_files;
std::string_view the_default_file;

int quota_of(std::string_view quota, std::string_view period) {
  return detail::cgroup::quota_cpus(quota, period);
}

std::string escaped(std::string_view path) {
  std::string text;
  for (const char c : path) {
    const bool special = c == ' ' || c == '\t' || c == '\n' || c == '\\';
    text += special ? fmt::format("\\{:03o}", int{c}) : std::string(1, c);
  }
  return text;
}

/// The files are pieces of the input, and every group has the same quota.
void check_any_files(std::string_view input) {
  the_files = {{"/proc/self/cgroup", std::string(detail::take_until(input, '|'))},
               {"/proc/self/mountinfo", std::string(detail::take_until(input, '|'))}};
  the_default_file = input;
  const int cpus = detail::quota_cpus();
  std::string_view period = detail::trim(input);
  const std::string_view quota = detail::take_until(period, ' ');
  MUST(cpus == detail::cgroup::unlimited || cpus == 1 || cpus == quota_of(quota, period));
  MUST(cpus >= 1);
}

/// A hierarchy as the kernel would describe it, with names and quotas from the input.
void check_true_files(std::string_view input) {
  const bool version_2 = fuzz::take_byte(input) % 2 == 0;
  fuzz::dice dice(fuzz::take_byte(input));
  const auto take_name = [&] {
    std::string name(detail::take_until(input, '/'));
    std::erase_if(name, [](char c) { return c == '\0' || c == '\n'; });  // No group has these.
    return "/g" + name;
  };
  const std::string root = dice.below(2) == 0 ? "" : take_name(), mount = take_name();

  the_files.clear();
  the_default_file = {};
  int tightest = detail::cgroup::unlimited;
  std::string path;
  for (int depth = 0;; ++depth, path += take_name()) {
    const auto quota = static_cast<int>(dice.below(5'000'000)), period = 1000 << dice.below(10);
    const bool limited = quota > 0 && dice.below(2) == 0;
    if (limited) tightest = std::min(tightest, (quota + period - 1) / period);
    const std::string figure = limited ? std::to_string(quota) : version_2 ? "max" : "-1";
    the_files[mount + path + "/cpu.max"] = fmt::format("{} {}\n", figure, period);
    the_files[mount + path + "/cpu.cfs_quota_us"] = figure + '\n';
    the_files[mount + path + "/cpu.cfs_period_us"] = fmt::format("{}\n", period);
    if (input.empty() || depth == 4) break;
  }
  const auto or_slash = [](const std::string& text) { return text.empty() ? "/" : text; };
  the_files["/proc/self/cgroup"] = fmt::format(
      "3:cpuset:/other\n{}:{}\n", version_2 ? "0:" : "2:cpuacct,cpu", or_slash(root + path));
  the_files["/proc/self/mountinfo"] = fmt::format(
      "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {} {} rw shared:9 - {}\n", escaped(or_slash(root)),
      escaped(mount), version_2 ? "cgroup2 none rw" : "cgroup none rw,cpuacct,cpu");
  MUST(detail::quota_cpus() == tightest);
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
void check_environment(std::string_view input) {
  const std::string text(input.substr(0, input.find('\0')));
  if (detail::trim(text).empty()) return;
  // setenv would keep every value for ever.
  static std::string procs, backend;
  unsetenv("GORO_PROCS");
  unsetenv("GORO_BACKEND");
  putenv((procs = "GORO_PROCS=" + text).data());
  putenv((backend = "GORO_BACKEND=" + text).data());

  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 10);
  const bool valid = std::isdigit(static_cast<unsigned char>(detail::trim(text).front())) &&
                     detail::trim(end).empty() && number >= 1 && number <= goro::max_procs;
  try {
    MUST(detail::default_procs() == number && valid);
  } catch (const goro::panic& refusal) {
    MUST(!valid && std::string_view(refusal.what()).starts_with("goro: GORO_PROCS"));
  }
  try {
    const bool epoll = detail::default_backend() == goro::backend::epoll;
    MUST(epoll == (strcasestr(text.c_str(), "epoll") != nullptr));
  } catch (const goro::panic& refusal) {
    MUST(std::string_view(refusal.what()).starts_with("goro: GORO_BACKEND"));
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

/// The link sends `open` here, so no path from the input reaches the real file system.
// NOLINTNEXTLINE(*-identifier-naming)
extern "C" int __wrap_open(const char* path, int, ...) {
  const auto found = the_files.find(std::string_view(path));
  const std::string_view text = found == the_files.end() ? the_default_file : found->second;
  const int fd = memfd_create("file", 0);
  MUST(text.empty() || std::cmp_equal(pwrite(fd, text.data(), text.size(), 0), text.size()));
  return fd;
}

FUZZ_TARGET {
  check_any_files(input);
  check_true_files(input);
  check_environment(input);
}
