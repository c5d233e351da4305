// What the tests share. Catch2 is not thread-safe and may evaluate an expression twice, so code in
// goroutines uses the EXPECT macros, whose failures are handed to Catch2 on the test's own thread.
//
//   TEST_CASE("a sent value arrives") {
//     test::run_on_1_2_16([]() -> goro::task<> {
//       goro::chan<int> c(1);
//       co_await c.send(7);
//       EXPECT_EQ(co_await c.recv(), 7);
//     });
//   }
#pragma once

#include <goro/goro.hpp>

#include "catch.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

// Each is usable on any thread, evaluates its arguments once and carries on after a failure.
#define EXPECT(...) ::test::expect(static_cast<bool>(__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)
#define EXPECT_EQ(actual, ...) \
  ::test::expect_equal((actual), (__VA_ARGS__), __FILE__, __LINE__, #actual " == " #__VA_ARGS__)

/// The expression must throw an `Exception` whose `what()` contains `text`.
#define EXPECT_THROWS(Exception, text, ...)                                     \
  do {                                                                          \
    try {                                                                       \
      (void)(__VA_ARGS__);                                                      \
      ::test::expect(false, __FILE__, __LINE__, #__VA_ARGS__ " did not throw"); \
    } catch (const Exception& thrown) {                                         \
      ::test::expect_message(thrown.what(), text, __FILE__, __LINE__);          \
    }                                                                           \
  } while (false)

namespace test {

using namespace std::chrono_literals;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool sanitized = true;
#elif defined(__has_feature)
inline constexpr bool sanitized =
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
inline constexpr bool sanitized = false;
#endif

/// A stress test's count, cut to a tenth under a sanitizer.
constexpr int scaled(int count) { return sanitized ? std::max(count / 10, 1) : count; }

/// The outcomes of EXPECT that Catch2 has not yet been told of.
class expectations {
 public:
  /// Relaxed, so that a check adds no ordering that would hide a race from TSan.
  void pass() {
    if (!any_passed_.load(std::memory_order_relaxed)) {
      any_passed_.store(true, std::memory_order_relaxed);
    }
  }

  void fail(const char* file, int line, std::string_view what) {
    const std::lock_guard lock(mutex_);
    if (failures_.size() == most_kept) return;
    failures_.push_back(file + (":" + std::to_string(line)).append(": ").append(what));
  }

  std::vector<std::string> take_failures() {
    const std::lock_guard lock(mutex_);
    return std::exchange(failures_, {});
  }

  void report() {
    if (any_passed_.exchange(false)) SUCCEED();
    for (const std::string& failure : take_failures()) FAIL_CHECK(failure);
  }

 private:
  static constexpr std::size_t most_kept = 20;
  std::atomic<bool> any_passed_{false};
  std::mutex mutex_;
  std::vector<std::string> failures_;
};

inline expectations the_expectations;

inline bool expect(bool holds, const char* file, int line, std::string_view what) {
  holds ? the_expectations.pass() : the_expectations.fail(file, line, what);
  return holds;
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline void expect_message(const std::string& message, std::string_view part, const char* file,
                           int line) {
  expect(contains(message, part), file, line, ('"' + message + "\" lacks: ").append(part));
}

template <class T>
std::string show(const T& value) {
  if constexpr (requires { value.category(), value.message(); }) {
    return value.message();
  } else if constexpr (requires { value.has_value(), *value; }) {
    if constexpr (!std::is_void_v<decltype(*value)>) {
      if (value.has_value()) return show(*value);
    }
    return value.has_value() ? "a value" : "no value";
  } else {
    return Catch::Detail::stringify(value);
  }
}

template <class A, class B>
bool expect_equal(const A& actual, const B& wanted, const char* file, int line, const char* what) {
  bool equal = false;
  if constexpr (requires { +actual << 1, +wanted << 1; }) {
    equal = std::cmp_equal(+actual, +wanted);  // Integers of either sign, atomic ones too.
  } else {
    equal = actual == wanted;
  }
  if (equal) return expect(true, file, line, what);
  static std::mutex stringify_mutex;
  const std::lock_guard lock(stringify_mutex);
  return expect(false, file, line, what + (": got " + show(actual) + ", not " + show(wanted)));
}

/// Aborts, naming the test, if it is not destroyed in time. Otherwise it reports the EXPECTs made
/// meanwhile. The `run` functions have one; a test that uses EXPECT without them declares its own.
class watchdog {
 public:
  explicit watchdog(std::chrono::seconds limit = sanitized ? 120s : 60s)
      : thread_(watch, dismissed_.get_future(), limit,
                Catch::getResultCapture().getCurrentTestName()) {}
  watchdog(const watchdog&) = delete;
  watchdog& operator=(const watchdog&) = delete;
  ~watchdog() {
    dismissed_.set_value();
    thread_.join();
    the_expectations.report();
  }

 private:
  static void watch(std::future<void> dismissed, std::chrono::seconds limit,
                    const std::string& name) {
    if (dismissed.wait_for(limit) == std::future_status::ready) return;
    for (const std::string& failure : the_expectations.take_failures()) {
      (void)std::fprintf(stderr, "%s\n", failure.c_str());
    }
    (void)std::fprintf(stderr, "FAILED: \"%s\" hangs\n", name.c_str());
    std::abort();
  }

  std::promise<void> dismissed_;
  std::thread thread_;
};

/// `goro::run` under a watchdog.
template <class Body>
auto run(const goro::options& options, Body body) {
  INFO("on " << options.procs << " Ps");
  const watchdog guard;
  return goro::run(options, std::move(body));
}

/// On one P, where the order in which goroutines run is known.
template <class Body>
auto run_on_1(Body body) {
  return test::run({.procs = 1}, std::move(body));
}

/// On one P, where only an await changes whose turn it is. There is no time slice to run out, and
/// no second thread to take the P over if a page fault puts the first to sleep.
template <class Body>
void run_in_order(Body body) {
  test::run({.procs = 1, .max_threads = 1, .time_slice = 1h}, std::move(body));
}

/// Three times: alone, in parallel, and with more threads than most machines have cores to spare.
template <class Body>
void run_on_1_2_16(const Body& body) {
  for (const int procs : {1, 2, 16}) test::run({.procs = procs}, body);
}

inline goro::task<> forever() { co_await goro::sleep(std::chrono::hours::max()); }

/// Polls until `condition()` holds. The watchdog bounds the wait.
template <class Condition>
goro::task<> until(Condition condition) {
  while (!condition()) co_await goro::sleep(100us);
}

/// How a child process ended.
struct child_outcome {
  int status = 0;      ///< As from `waitpid`.
  std::string output;  ///< Its standard output and error.

  [[nodiscard]] bool succeeded() const { return WIFEXITED(status) && WEXITSTATUS(status) == 0; }
  [[nodiscard]] bool aborted() const { return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT; }
  [[nodiscard]] bool printed(std::string_view text) const { return contains(output, text); }
};

/// The command that starts it. In a cross build, Meson names the emulator to do that with.
inline std::vector<std::string> this_program() {
  const char* const emulator = std::getenv("MESON_EXE_WRAPPER");  // NOLINT(concurrency-mt-unsafe)
  if (!emulator) return {"/proc/self/exe"};
  std::vector<std::string> command;
  std::istringstream words(emulator);
  for (std::string word; words >> word;) command.push_back(word);
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  return command;
}

/// Runs one test of this program again, with `setting` added to its environment.
inline child_outcome rerun_test(const std::string& name, std::string setting) {
  std::string pattern;
  for (const char letter : name) {
    if (contains("\\,[]\"~", {&letter, 1})) pattern += '\\';
    pattern += letter;
  }
  std::vector<std::string> command = this_program();
  command.push_back(pattern);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::vector<char*> environment{setting.data()};
  const std::string variable = setting.substr(0, setting.find('=') + 1);
  for (char** entry = environ; *entry; ++entry) {
    if (!std::string_view(*entry).starts_with(variable)) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  const int output = memfd_create("output", MFD_CLOEXEC);
  REQUIRE(output >= 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(error == 0);

  child_outcome outcome;
  while (waitpid(child, &outcome.status, 0) < 0 && errno == EINTR) {}
  std::ostringstream text;
  text << std::ifstream("/proc/self/fd/" + std::to_string(output)).rdbuf();
  close(output);
  outcome.output = text.str();
  return outcome;
}

/// Calls `body` in a process of its own, which succeeds if `body` returns and no EXPECT failed.
/// A bare fork would inherit other threads' locks, so the child runs the current test afresh up to
/// this call. Keep what comes before it cheap. Inside, start goroutines with `goro::run`:
/// `test::run` would hand the failures to the child's own Catch2.
template <class Body>
child_outcome run_in_child(Body body) {
  static_assert(std::is_void_v<std::invoke_result_t<Body&>>, "give a plain function, not a task");
  const std::string name = Catch::getResultCapture().getCurrentTestName();
  static std::string counted_test;
  static int calls = 0;  // Of this instantiation, which a loop or a GENERATE may repeat.
  if (std::exchange(counted_test, name) != name) calls = 0;
  const std::string call = typeid(Body).name() + std::to_string(++calls);

  const char* const wanted = std::getenv("GORO_TEST_CHILD");  // NOLINT(concurrency-mt-unsafe)
  if (!wanted || call != wanted) return rerun_test(name, "GORO_TEST_CHILD=" + call);

  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  (void)std::signal(SIGABRT, SIG_DFL);  // Catch2 has a handler.
  alarm(120);
  [&]() noexcept { body(); }();
  const std::vector<std::string> failures = the_expectations.take_failures();
  for (const std::string& failure : failures) (void)std::fprintf(stderr, "%s\n", failure.c_str());
  (void)std::fflush(nullptr);
  _exit(failures.empty() ? 0 : 1);
}

}  // namespace test
