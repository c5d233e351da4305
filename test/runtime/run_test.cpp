#include "sched/process.hpp"
#include "support.hpp"

#include <barrier>
#include <filesystem>
#include <map>
#include <set>

using namespace std::chrono_literals;

namespace {

constexpr int unlimited = goro::detail::cgroup::unlimited;

/// Sets an environment variable for one block.
class setting {
 public:
  // NOLINTBEGIN(concurrency-mt-unsafe): no runtime is running
  setting(const char* name, const char* value) : name_(name) {
    if (const char* const earlier = std::getenv(name)) earlier_ = earlier;
    setenv(name, value, 1);
  }
  setting(const setting&) = delete;
  setting& operator=(const setting&) = delete;
  ~setting() { earlier_ ? setenv(name_, earlier_->c_str(), 1) : unsetenv(name_); }
  // NOLINTEND(concurrency-mt-unsafe)

 private:
  const char* name_;
  std::optional<std::string> earlier_;
};

int procs_under(const goro::options& options) {
  return goro::run(options, [] { return goro::procs(); });
}

/// The quota found in a tree that holds these files.
int quota_in(const std::map<std::string, std::string>& files) {
  std::string root = std::filesystem::temp_directory_path() / "goro-cgroup-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  const goro::defer clean_up{[&] { std::filesystem::remove_all(root); }};
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text;
  }
  return goro::detail::quota_cpus(root.c_str());
}

int version_2_quota(const std::string& leaf, const std::string& parent = "max 100000\n") {
  return quota_in({{"/proc/self/cgroup", "0::/pod/app\n"},
                   {"/proc/self/mountinfo", "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"},
                   {"/cg/pod/cpu.max", parent},
                   {"/cg/pod/app/cpu.max", leaf}});
}

int version_1_quota(const std::string& leaf, const std::string& parent = "-1\n") {
  return quota_in({{"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/pod/app\n0::/\n"},
                   {"/proc/self/mountinfo",
                    "31 1 0:27 / /set rw - cgroup cgroup rw,cpuset\n"
                    "32 1 0:28 /pod /c\\040g rw - cgroup cgroup rw,cpu,cpuacct\n"},
                   {"/c g/cpu.cfs_quota_us", parent},
                   {"/c g/cpu.cfs_period_us", "100000\n"},
                   {"/c g/app/cpu.cfs_quota_us", leaf},
                   {"/c g/app/cpu.cfs_period_us", "100000\n"}});
}

/// Goroutines that each make one `blocking` call to `fn`.
template <class Fn>
goro::task<> block_in_parallel(int calls, const Fn& fn) {
  goro::wait_group callers;
  for (int call = 0; call < calls; ++call) {
    callers.go([&]() -> goro::task<> { co_await goro::blocking(fn); });
  }
  co_await callers.wait();
}

}  // namespace

TEST_CASE("run gives its function's value, or rethrows its exception") {
  const test::watchdog guard;
  const auto add = [](std::unique_ptr<int> a, int b) -> goro::task<int> { co_return *a + b; };
  CHECK(goro::run(add, std::make_unique<int>(2), 3) == 5);
  CHECK(*goro::run([] { return std::make_unique<int>(7); }) == 7);
  CHECK_THROWS_AS(goro::run([] { throw std::domain_error("main"); }), std::domain_error);
}

TEST_CASE("run does not wait for other goroutines, which neither resume nor are destroyed") {
  const goro::chan<int> outlives;
  const auto disturbed = std::make_shared<std::atomic<int>>(0);
  test::run_on_1([&]() -> goro::task<> {
    goro::go([outlives, disturbed]() -> goro::task<> {
      const goro::defer destroyed{[&] { ++*disturbed; }};
      (void)co_await outlives.recv();
      ++*disturbed;
    });
    goro::go([]() -> goro::task<> { co_await goro::sleep(1h); });
    goro::go([]() -> goro::task<> {
      for (;;) co_await goro::yield();
    });
    co_await goro::sleep(5ms);
  });
  CHECK(outlives.try_send(1).error() == goro::errc::would_block);
  test::run_on_1([&]() -> goro::task<> {
    outlives.close();
    co_await goro::sleep(5ms);
    EXPECT_EQ(goro::num_goroutines(), 1);
  });
  CHECK(*disturbed == 0);
}

TEST_CASE("run may be called again and again, and leaves no thread or descriptor behind") {
  const test::watchdog guard;
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const long threads_before = test::process::threads();
  const auto descriptors_before = descriptors();
  for (int round = 0; round < test::scaled(200); ++round) {
    goro::run({.procs = 1 + round % 4}, [round]() -> goro::task<> {
      goro::go([]() -> goro::task<> {
        for (;;) co_await goro::yield();
      });
      if (round % 3 == 0) co_await goro::sleep(100us);
    });
  }
  CHECK(descriptors() == descriptors_before);
  while (test::process::threads() > threads_before) std::this_thread::sleep_for(1ms);
}

TEST_CASE("runtimes on different threads run side by side and share channels") {
  const test::watchdog guard;
  constexpr int count = 2000;
  const goro::chan<int> numbers;
  const std::jthread other([&] {
    goro::run({.procs = 2}, [&]() -> goro::task<> {
      for (int n = 0; n < count; ++n) co_await numbers.send(n);
    });
  });
  goro::run({.procs = 2}, [&]() -> goro::task<> {
    for (int n = 0; n < count; ++n) EXPECT_EQ(co_await numbers.recv(), n);
  });
}

TEST_CASE("after goexit in the main goroutine, run waits for the others") {
  for (const int procs : {1, 2, 16}) {
    std::atomic<int> finished = 0;
    test::run({.procs = procs}, [&]() -> goro::task<> {
      goro::go([&]() -> goro::task<> {
        co_await goro::sleep(20ms);
        ++finished;
      });
      goro::go([&] {
        std::this_thread::sleep_for(40ms);
        ++finished;
      });
      co_await goro::goexit();
    });
    CHECK(finished == 2);
  }
}

TEST_CASE("an exception that leaves a goroutine prints itself and aborts") {
  const auto outcome = test::run_in_child([] {
    goro::run([]() -> goro::task<> {
      goro::go([] { throw std::runtime_error("out of cheese"); });
      co_await goro::sleep(1min);
    });
  });
  CHECK(outcome.aborted());
  CHECK(outcome.printed("out of cheese"));
}

TEST_CASE("on_panic takes the exception, and the program carries on") {
  const goro::chan<std::exception_ptr> caught(2);
  const auto keep = [caught](std::exception_ptr error) { caught.try_send(error).value(); };
  test::run({.procs = 2, .on_panic = keep}, [&]() -> goro::task<> {
    goro::go([] { throw std::domain_error("lost"); });
    goro::go([]() -> goro::task<> {
      co_await goro::yield();
      throw std::domain_error("lost");
    });
    for (int panics = 0; panics < 2; ++panics) {
      const auto error = co_await caught.recv();
      EXPECT_THROWS(std::domain_error, "lost", std::rethrow_exception(*error));
    }
  });
}

TEST_CASE("procs comes from the option, or else from GORO_PROCS") {
  const setting three("GORO_PROCS", "3");
  CHECK(procs_under({}) == 3);
  CHECK(procs_under({.procs = 5}) == 5);
}

TEST_CASE("the default procs follows the affinity mask") {
  const setting unset("GORO_PROCS", "");
  int procs = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) procs = procs_under({});
  }).join();
  CHECK(procs == 1);
}

TEST_CASE("a bad setting is refused by name") {
  const test::watchdog guard;
  for (const char* const text : {"0", "-2", "many", "2x", "1.5", "99999999999999999999"}) {
    const setting bad("GORO_PROCS", text);
    EXPECT_THROWS(std::exception, "GORO_PROCS", procs_under({}));
  }
  EXPECT_THROWS(std::exception, "procs", procs_under({.procs = -1}));
  EXPECT_THROWS(std::exception, "procs", procs_under({.procs = goro::max_procs + 1}));
  EXPECT_THROWS(std::exception, "max_threads", procs_under({.max_threads = 0}));
  EXPECT_THROWS(std::exception, "time_slice", procs_under({.time_slice = -1ms}));
  EXPECT_THROWS(std::exception, "preempt_signal", procs_under({.preempt_signal = SIGKILL}));
  EXPECT_THROWS(std::exception, "preempt_signal", procs_under({.preempt_signal = 1000}));
  const setting bad("GORO_BACKEND", "kqueue");
  EXPECT_THROWS(std::exception, "GORO_BACKEND", procs_under({}));
}

TEST_CASE("a cgroup quota is rounded up, and the tightest on the path wins") {
  CHECK(version_2_quota("max 100000\n") == unlimited);
  CHECK(version_2_quota("400000 100000\n") == 4);
  CHECK(version_2_quota("150000 100000\n") == 2);
  CHECK(version_2_quota("1000 100000\n") == 1);
  CHECK(version_2_quota("max 100000\n", "300000 100000\n") == 3);
  CHECK(version_2_quota("200000 100000\n", "300000 100000\n") == 2);

  CHECK(version_1_quota("-1\n") == unlimited);
  CHECK(version_1_quota("250000\n") == 3);
  CHECK(version_1_quota("800000\n", "200000\n") == 2);

  CHECK(quota_in({{"/proc/self/cgroup", "0::/ends in a blank \n"},
                  {"/proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n"},
                  {"/cg/ends in a blank /cpu.max", "300000 100000\n"}}) == 3);
}

TEST_CASE("a malformed or missing cgroup file means no limit") {
  const std::string text = GENERATE("", "\n", "lots", "100000 0", "0 100000", "1e5 1e5", "1 2 3",
                                    "99999999999999999999 1");
  CHECK(version_2_quota(text) == unlimited);
  CHECK(version_1_quota(text) == unlimited);
  CHECK(quota_in({{"/proc/self/cgroup", text}, {"/proc/self/mountinfo", text + " - cgroup2"}}) ==
        unlimited);
  CHECK(quota_in({}) == unlimited);
}

TEST_CASE("blocking gives its function's value or exception, from a thread that is not a worker") {
  test::run_on_1_2_16([]() -> goro::task<> {
    const auto thread = co_await goro::blocking([] { return std::make_unique<pid_t>(gettid()); });
    EXPECT(*thread != gettid());
    EXPECT_THROWS(std::domain_error, "refused",
                  co_await goro::blocking([] { throw std::domain_error("refused"); }));
  });
}

TEST_CASE("blocking calls in turn reuse one thread") {
  test::run_on_1([]() -> goro::task<> {
    std::set<pid_t> threads;
    for (int call = 0; call < 100; ++call) {
      const pid_t thread = co_await goro::blocking([] { return gettid(); });
      threads.insert(thread);
    }
    EXPECT_EQ(threads.size(), 1);
  });
}

TEST_CASE("blocking calls that wait for each other all get a thread, even as idle ones retire") {
  test::run({.procs = 2}, []() -> goro::task<> {
    constexpr std::chrono::nanoseconds lifetime(goro::detail::spare_thread_lifetime);
    for (const int calls : {1, 30, 8, 30}) {
      std::barrier meeting(calls);
      const auto meet = [&] { meeting.arrive_and_wait(); };
      co_await block_in_parallel(calls, meet);
      if (calls == 8) co_await goro::sleep(lifetime - 300us);
    }
    EXPECT_EQ(goro::procs(), 2);
  });
}

TEST_CASE("blocking calls past max_threads wait their turn") {
  test::run({.procs = 1, .max_threads = 4}, []() -> goro::task<> {
    std::atomic<int> running = 0;
    std::atomic<int> finished = 0;
    const auto work = [&] {
      EXPECT(++running <= 4);
      std::this_thread::sleep_for(1ms);
      --running;
      ++finished;
    };
    co_await block_in_parallel(60, work);
    EXPECT_EQ(finished, 60);
  });
}

TEST_CASE("run does not wait for a blocking call, whose late end is harmless") {
  const goro::chan<> started;
  const goro::chan<> release;
  const test::watchdog guard;
  const long threads_before = test::process::threads();
  goro::run({.procs = 1}, [&]() -> goro::task<> {
    goro::go([=]() -> goro::task<> {
      const auto stall = [=] {
        started.close();
        (void)release.blocking_recv();
      };
      co_await goro::blocking(stall);
      EXPECT(false && "resumed");
    });
    EXPECT(!co_await started.recv());
  });
  release.close();
  while (test::process::threads() > threads_before) std::this_thread::sleep_for(1ms);
}

TEST_CASE("run is refused inside a goroutine, and with a ring of no size") {
  test::run_on_1([] { EXPECT_THROWS(goro::panic, "inside a goroutine", goro::run([] {})); });
  const test::watchdog guard;
  EXPECT_THROWS(goro::panic, "ring_entries", goro::run({.ring_entries = 1}, [] {}));
}
