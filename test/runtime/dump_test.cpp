#include "runtime/dumps.hpp"
#include "sched/vitals.hpp"

#include <sys/timerfd.h>

#include <filesystem>
#include <source_location>

namespace {

using namespace std::chrono_literals;
using test::contains;
using test::dump_when_waiting;
using test::occurrences;

/// "file:line" and a newline, for the line that is `offset` from the caller's.
std::string line(int offset, std::source_location here = std::source_location::current()) {
  return fmt::format("{}:{}\n", here.file_name(), static_cast<int>(here.line()) + offset);
}

goro::task<> receive(goro::recv_chan<int> in) { co_await in.recv(); }
const std::string receive_line = line(-1);

struct relay {
  template <class T>
  static goro::task<std::pair<T, T>> pass(goro::chan<T> in) {
    co_await receive(std::move(in));
    co_return {};
  }
};
const std::string pass_line = line(-4);

/// Its name begins like a qualifier, which a dump must not drop.
goro::task<> construct(int depth, goro::chan<int> in) {
  if (depth == 0) co_await in.recv();
  if (depth > 0 && depth % 2 == 0) co_await construct(depth - 1, in);
  if (depth % 2 == 1) co_await construct(depth - 1, in);
}

TEST_CASE("a dump gives each call of a chain, what it waits for, and where it was started") {
  test::run_on_1_2_16([]() -> goro::task<> {
    const goro::chan<int> in;
    goro::go(relay::pass<int>, in);
    const std::string start = line(-1);
    const std::string text = co_await dump_when_waiting(1);
    EXPECT_IN(text, "2 goroutines: 1 running, 1 waiting\n");
    EXPECT_IN(text, " for a receive from a channel at 0x");
    EXPECT_IN(text, "  in receive at " + receive_line + "  in relay::pass at " + pass_line +
                        "  started by ");
    EXPECT_IN(text, "lambda at " + start);
    EXPECT_IN(text, "  running\n  in test::dump_when_waiting at ");
    EXPECT_IN(text, "  started by goro::run\n");
    EXPECT(!contains(text, "likely leak"));
  });
}

TEST_CASE("a dump names the kind of each wait, and the line of each way to start a goroutine") {
  test::run_on_1([]() -> goro::task<> {
    const auto stop = goro::context().with_cancel();
    const test::connection link = co_await test::connect();
    const goro::chan<int> in;
    goro::wait_group group;
    std::vector<std::string> starts;
    group.go(test::echo, link.server);
    starts.push_back(line(-1));
    const auto handle = goro::spawn([&]() -> goro::task<> {
      starts.push_back(line(-1));
      co_await goro::select(stop.done(), goro::sleep(1h));
    });
    goro::after_func(0s, [&]() -> goro::task<> { co_await handle; });
    starts.push_back(line(-1));
    group.go([&]() -> goro::task<> {
      (void)co_await goro::scope([&](goro::group& children) { children.go(receive, in); });
    });
    group.go([&]() -> goro::task<> { co_await goro::all(receive(in), receive(in)); });
    starts.push_back(line(-1));

    const std::string text = co_await dump_when_waiting(7);
    for (const char* wait :
         {"for I/O", "for a select\n    case: a context to end\n    case: a sleep",
          "for a goroutine to end", "for goroutines to end"}) {
      EXPECT_IN(text, wait);
    }
    EXPECT_IN(text, starts[0]);
    EXPECT_IN(text, starts[1]);
    EXPECT_EQ(occurrences(text, starts[2]), 3);  // A start, a call, and its second branch's start.
    EXPECT_EQ(occurrences(text, "  started by "), 8);
    EXPECT_EQ(occurrences(text, "goro::"), 1);
    stop.cancel();
    in.close();
    link.client.close();
    co_await group.wait();
  });
}

TEST_CASE("a dump says how long a goroutine has waited") {
  test::run_on_1([]() -> goro::task<> {
    const goro::chan<int> in;
    const auto start = goro::clock::now();
    goro::go(receive, in);
    co_await goro::yield();
    co_await goro::sleep(60ms);
    const std::string text = goro::dump();
    std::size_t digits = 0;
    const std::string figure = text.substr(text.find("  waiting ") + 10);
    const double number = std::stod(figure, &digits);
    const auto waited = number * (figure.substr(digits).starts_with(" ms") ? 1ms : 1000ms);
    EXPECT(waited >= 60ms && waited < goro::clock::now() - start + 1s);
  });
}

TEST_CASE("like goroutines and deep stacks fit a screen") {
  test::run_on_1([]() -> goro::task<> {
    const int count = test::scaled(50'000);
    const goro::chan<int> in;
    for (int i = 0; i < count; ++i) goro::go(receive, in);
    goro::go(construct, 1000, in);
    const std::string text = co_await dump_when_waiting(static_cast<std::size_t>(count) + 1);
    EXPECT_IN(text, fmt::format("\n{} goroutines 0x", count));
    EXPECT_IN(text, "  ... 969 more calls\n  in construct");
    EXPECT(occurrences(text, "\n") < 60);
  });
}

TEST_CASE("a dump of a busy runtime accounts for its goroutines, from inside and from a thread") {
  test::run_on_1_2_16([]() -> goro::task<> {
    std::atomic<bool> over = false;
    goro::mutex lock;
    goro::wait_group group;
    const goro::chan<int> numbers;
    for (int i = 0; i < 4; ++i) {
      group.go([&]() -> goro::task<> {
        while (!over) {
          const auto guard = co_await lock.lock();
          const goro::chan<int> answer;
          const auto child = goro::spawn(receive, answer);
          co_await answer.send(1);
          co_await child;
          co_await goro::select(numbers.recv(), goro::sleep(1us));
        }
      });
    }
    group.go([&] {
      while (!over.load(std::memory_order_relaxed)) std::this_thread::yield();
    });
    const std::string spinner = line(-3);
    const auto check = [&] {
      const std::string text = goro::dump();
      EXPECT(contains(text, spinner) || contains(text, line(-4)));
      EXPECT(!contains(text, "lock cycle") && !contains(text, "likely leak"));
    };
    auto outsider = std::async([&] {
      for (int round = 0; round < 20; ++round) check();
    });
    for (int round = 0; round < 20; ++round) {
      check();
      co_await goro::sleep(200us);
    }
    co_await goro::blocking([&] { outsider.get(); });
    over = true;
    co_await group.wait();
  });
  CHECK(goro::dump() == "no runtime is running\n");
}

goro::task<int> fail(int depth) {
  if (depth == 0) throw std::runtime_error("out of cheese");
  co_await goro::yield();
  co_return co_await fail(depth - 1);
}
const std::string fail_line = line(-2);

goro::task<> fail_after_a_caught_failure(bool join_late) {
  try {
    co_await fail(5);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): its trail must be dropped
  }
  const auto failing = goro::spawn(fail, 2);
  if (join_late) co_await failing.done();
  co_await failing;
}
const std::string join_line = line(-2);

TEST_CASE("a panic prints the chain that its exception unwound, and the dump") {
  const bool join_late = GENERATE(false, true);
  const auto child = test::run_in_child([&] {
    goro::run([&]() -> goro::task<> {
      const goro::chan<int> in;
      goro::go(receive, in);
      co_await dump_when_waiting(1);
      goro::go(fail_after_a_caught_failure, join_late);
      co_await goro::sleep(1h);
    });
  });
  INFO(child.output);
  CHECK(child.aborted());
  CHECK(child.printed("out of cheese\n  thrown in fail, in "));
  CHECK(occurrences(child.output, "  in fail at " + fail_line) == 2);
  CHECK(child.printed("  in fail_after_a_caught_failure at " + join_line));
  CHECK(child.printed("  in receive at " + receive_line));
}

/// What `run` throws, in a process with no other thread.
template <class Body>
std::string deadlock_of(const goro::options& options, Body body) {
  try {
    goro::run(options, body);
  } catch (const goro::deadlock& error) {
    return error.what();
  }
  return "no deadlock";
}

TEST_CASE("run throws deadlock when nothing can wake, whatever came before") {
  const auto child = test::run_in_child([] {
    for (const int procs : {1, 4}) {
      const std::string text = deadlock_of({.procs = procs}, []() -> goro::task<> {
        co_await test::check_vitals();
        co_await goro::blocking([] {});
        goro::after_func(1h, [] {}).stop();
        const auto stopped_from_afar = goro::after_func(1h, [] {});
        co_await goro::blocking([&] {
          std::this_thread::sleep_for(5ms);
          stopped_from_afar.stop();
        });
        std::this_thread::sleep_for(5ms);
        co_await receive(goro::chan<int>());
      });
      EXPECT_IN(text, "goro: deadlock: nothing can wake 1 goroutine: 1 waiting\n");
      EXPECT_IN(text, "  in receive at " + receive_line);
    }
    const auto leave_a_waiter = []() -> goro::task<> {
      goro::go(receive, goro::chan<int>());
      co_await goro::goexit();
    };
    EXPECT_IN(deadlock_of({.dump_signal = SIGQUIT}, leave_a_waiter), receive_line);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("run throws deadlock when the last other thread ends long after the runtime fell idle") {
  const auto child = test::run_in_child([] {
    const std::jthread bystander([] { std::this_thread::sleep_for(200ms); });
    EXPECT_IN(deadlock_of({.procs = 2}, [] { return receive(goro::chan<int>()); }), receive_line);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("run throws no deadlock while a timer, I/O, a call, a thread or a signal can wake") {
  const auto child = test::run_in_child([] {
    goro::run({.procs = 2}, []() -> goro::task<> {
      constexpr auto pause = 80ms;
      const goro::chan<> done(1);
      co_await goro::sleep(pause);
      co_await goro::blocking([&] { std::this_thread::sleep_for(pause); });

      goro::go([&] {
        std::this_thread::sleep_for(pause);
        EXPECT(done.try_send());
      });
      co_await done.recv();

      // It inherits the name of one of goro's threads.
      std::thread outsider([&] {
        std::this_thread::sleep_for(pause);
        done.blocking_send();
      });
      co_await done.recv();
      outsider.join();

      const goro::detail::unique_fd kernel_timer(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK));
      const itimerspec once{{}, {0, std::chrono::nanoseconds(pause).count()}};
      EXPECT_EQ(timerfd_settime(kernel_timer.get(), 0, &once, nullptr), 0);
      EXPECT(co_await goro::readable(kernel_timer.get()));

      const goro::signal_set alarms(SIGALRM);
      ualarm(std::chrono::microseconds(pause).count(), 0);
      EXPECT_EQ(co_await alarms.recv(), SIGALRM);
    });
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("with detection off, a deadlocked program sleeps") {
  const auto child = test::run_in_child([] {
    ualarm(200'000, 0);
    goro::run({.detect_deadlock = false}, receive, goro::chan<int>());
  });
  CHECK((WIFSIGNALED(child.status) && WTERMSIG(child.status) == SIGALRM));
}

TEST_CASE("watching for deadlock does not wake an idle runtime") {
  test::run_on_1([]() -> goro::task<> {
    const goro::chan<long> wake_ups;
    const std::jthread observer([&] {
      long fewest = LONG_MAX;
      for (int attempt = 0; attempt < 10 && fewest > (test::sanitized ? 4 : 1); ++attempt) {
        const long before = test::process::sleeps();
        std::this_thread::sleep_for(150ms);
        fewest = test::process::sleeps() - before;
      }
      wake_ups.blocking_send(fewest);
    });
    const auto seen = co_await wake_ups.recv();
    EXPECT(*seen <= (test::sanitized ? 4 : 1));
  });
}

TEST_CASE("the dump signal prints a dump, and the program goes on") {
  const auto child = test::run_in_child([] {
    goro::run({.dump_signal = SIGQUIT}, []() -> goro::task<> {
      goro::go(receive, goro::chan<int>());
      co_await dump_when_waiting(1);
      const auto printed = [] { return std::filesystem::file_size("/proc/self/fd/2"); };
      const std::uintmax_t by_catch2 = printed();
      kill(getpid(), SIGQUIT);
      co_await test::until([&] { return printed() > by_catch2; });
    });
  });
  CHECK(child.succeeded());
  CHECK(child.printed("  in receive at " + receive_line));
  CHECK_THROWS_AS(goro::run({.dump_signal = SIGKILL}, [] {}), goro::panic);
  CHECK_THROWS_AS(goro::run({.dump_signal = SIGURG}, [] {}), goro::panic);
}

TEST_CASE("an embedded runtime gives its dump and figures to any thread, even after shutdown") {
  goro::runtime embedded({.procs = 1});
  embedded.go([]() -> goro::task<> { co_await goro::shield(goro::sleep(1h)); });
  const std::string start = line(-1);
  while (embedded.stats().waiting == 0) std::this_thread::yield();
  CHECK(contains(goro::dump(), start));
  CHECK(embedded.shutdown(0s) == 1);
  CHECK(contains(embedded.dump(), start));
  CHECK(embedded.stats().goroutines == 1);
  CHECK_THROWS_AS(goro::stats(), goro::panic);
}

}  // namespace
