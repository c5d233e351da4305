// goro::runtime, inside a program with threads of its own.
#include "sched/process.hpp"
#include "support.hpp"

#include <filesystem>
#include <set>

using namespace std::chrono_literals;

namespace {

goro::task<int> twice(int n) {
  co_await goro::yield();
  co_return 2 * n;
}

std::set<std::string> open_descriptors() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    names.insert(entry.path().filename());
  }
  return names;
}

/// Every handler, the calling thread's mask and every limit.
std::vector<std::uintptr_t> process_settings() {
  std::vector<std::uintptr_t> settings;
  sigset_t mask{};
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    settings.push_back(reinterpret_cast<std::uintptr_t>(action.sa_handler));
    settings.push_back(sigismember(&mask, signal) == 1 ? 1 : 0);
  }
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    settings.push_back(limit.rlim_cur);
  }
  return settings;
}

goro::task<> read_until_cancelled(goro::net::tcp_stream stream, std::atomic<int>* ended) {
  std::array<char, 8> buffer{};
  const auto got = co_await stream.read(buffer);
  // Its peer may unwind, and close, first.
  EXPECT(got.error() == std::errc::operation_canceled || got.error() == goro::errc::eof);
  ++*ended;
}

/// Leaves two reads, an accept and a timer waiting.
goro::task<> start_io(goro::net::tcp_listener listener, std::atomic<int>* ended) {
  const auto client = co_await goro::net::dial(listener.local_address());
  const auto server = co_await listener.accept();
  goro::go(read_until_cancelled, client.value(), ended);
  goro::go(read_until_cancelled, server.value(), ended);
  goro::go([listener]() -> goro::task<> { (void)co_await listener.accept(); });
  goro::go(test::forever);
  co_await goro::yield();
}

/// Forks, and gives how the child ended.
template <class Body>
int status_of_fork(Body in_child) {
  const pid_t child = fork();
  if (child == 0) _exit(in_child() ? 0 : 1);
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
  return status;
}

template <class Fn>
bool refused_as_forked(Fn use) {
  try {
    use();
  } catch (const goro::panic& refusal) {
    return test::contains(refusal.what(), "forked");
  }
  return false;
}

}  // namespace

TEST_CASE("block_on gives a goroutine's value, or rethrows") {
  const test::watchdog guard;
  goro::runtime rt({.procs = 2});
  CHECK(rt.block_on(twice, 21) == 42);
  CHECK(*rt.block_on([] { return std::make_unique<int>(7); }) == 7);
  CHECK_THROWS_AS(rt.block_on([] { throw std::range_error("no"); }), std::range_error);
  CHECK(rt.block_on([] { return goro::procs(); }) == 2);
}

TEST_CASE("many threads start goroutines in one runtime, and each runs once") {
  const test::watchdog guard;
  constexpr int each = test::scaled(5000);
  goro::runtime rt({.procs = 2});
  goro::wait_group all;
  std::atomic<long> sum{0};
  all.add(4L * each);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&] {
        for (int n = 1; n <= each; ++n) rt.go([&, n] { sum += n, all.done(); });
      });
    }
  }
  all.blocking_wait();
  CHECK(sum == 4L * each * (each + 1) / 2);
}

TEST_CASE("eight threads that block on tiny goroutines in turn are each woken every time") {
  const test::watchdog guard;
  goro::runtime rt({.procs = 2});
  std::array<std::jthread, 8> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int n = 0; n < test::scaled(2000); ++n) EXPECT_EQ(rt.block_on(twice, n), 2 * n);
    });
  }
}

TEST_CASE("a read outlives the plain thread that started it") {
  goro::runtime rt({.procs = 1});
  const auto ends = goro::pipe().value();
  std::array<char, 4> buffer{};
  const auto read = [&]() -> goro::task<std::size_t> {
    co_return (co_await ends.reader.read(buffer)).value();
  };
  std::optional<goro::join_handle<std::size_t>> reading;
  std::thread([&] {
    reading = rt.spawn(read);
    rt.block_on([]() -> goro::task<> { co_await goro::sleep(5ms); });
  }).join();
  REQUIRE(write(ends.writer.native_handle(), "abc", 3) == 3);
  CHECK(reading->blocking_get() == 3);
}

TEST_CASE("on_done is called once with the outcome, whether it comes before or after the end") {
  const test::watchdog guard;
  constexpr int count = test::scaled(5000);
  std::atomic<long> sum{0}, calls{0};
  goro::runtime rt({.procs = 2});
  for (int n = 1; n <= count; ++n) {
    const auto handle = rt.spawn(twice, n);
    handle.on_done([&](const goro::join_handle<int>& ended) { sum += ended.get(); });
    handle.on_done([&] { ++calls; });
  }
  while (calls < count) std::this_thread::sleep_for(1ms);
  CHECK(rt.shutdown(30s) == 0);
  CHECK(calls == count);
  CHECK(sum == long{count} * (count + 1));
}

TEST_CASE("on_done may block, sees an exception, and is waited for by shutdown") {
  const test::watchdog guard;
  goro::runtime rt({.procs = 1});
  const goro::chan<> start, reached;
  bool finished = false;
  const auto handle = rt.spawn([=]() -> goro::task<> {
    co_await start.recv();
    throw std::range_error("lost");
  });
  EXPECT_THROWS(goro::panic, "before the goroutine ended", handle.get());
  handle.on_done([&](const goro::join_handle<>& ended) {
    EXPECT_THROWS(std::range_error, "lost", ended.get());
    reached.blocking_send({});
    std::this_thread::sleep_for(50ms);
    finished = true;
  });
  start.close();
  CHECK(reached.blocking_recv());
  CHECK(rt.shutdown(30s) == 0);
  CHECK(finished);
}

TEST_CASE("two runtimes and a plain thread share channels, a wait group and a context") {
  const test::watchdog guard;
  constexpr int count = test::scaled(20'000);
  goro::runtime first({.procs = 2}), second({.procs = 1});
  const goro::chan<int> in, middle(3), out;
  const auto stop = goro::context().with_cancel();
  goro::wait_group stages;
  const auto stage = [&](goro::chan<int> from, goro::chan<int> to) -> goro::task<> {
    while (auto n = co_await goro::with(stop, from.recv())) co_await to.send(*n + 1);
    stages.done();
  };
  stages.add(2);
  first.go(stage, in, middle);
  second.go(stage, middle, out);
  const std::jthread feeder([&] {
    for (int n = 0; n < count; ++n) in.blocking_send(n);
  });
  int in_order = 0;
  for (int n = 0; n < count; ++n) in_order += out.blocking_recv() == n + 2 ? 1 : 0;
  CHECK(in_order == count);
  stop.cancel();
  stages.blocking_wait();
  CHECK(first.block_on([&]() -> goro::task<int> {
    const auto elsewhere = second.spawn(twice, 4);
    co_return co_await elsewhere;
  }) == 8);
}

TEST_CASE("a runtime refuses calls that could never finish") {
  const test::watchdog guard;
  goro::runtime rt({.procs = 1}), other({.procs = 1});
  rt.block_on([&] {
    const goro::chan<int> silent;
    EXPECT_THROWS(goro::panic, "block_on inside a goroutine", rt.block_on(twice, 1));
    EXPECT_THROWS(goro::panic, "block_on inside a goroutine", other.block_on(twice, 1));
    EXPECT_THROWS(goro::panic, "inside a goroutine", silent.blocking_recv());
    EXPECT_THROWS(goro::panic, "from inside", rt.shutdown());
    EXPECT_EQ(other.shutdown(), 0);
  });
  EXPECT_THROWS(goro::panic, "after shutdown", other.go([] {}));
  EXPECT_THROWS(goro::panic, "after shutdown", other.spawn(twice, 1));
  EXPECT_THROWS(goro::panic, "after shutdown", other.block_on(twice, 1));
  EXPECT_THROWS(goro::panic, "procs", goro::runtime({.procs = -1}));
}

TEST_CASE("a runtime leaves signal handlers, masks and limits alone unless it is asked") {
  const auto child = test::run_in_child([] {
    sigset_t urgent{};
    sigemptyset(&urgent);
    sigaddset(&urgent, SIGURG);
    pthread_sigmask(SIG_BLOCK, &urgent, nullptr);
    const auto before = process_settings();
    goro::runtime rt({.procs = 1});
    std::atomic<bool> relieved{false};
    rt.go([&] {
      goro::go([&] { relieved = true; });
      while (!relieved) {}
    });
    while (!relieved) std::this_thread::sleep_for(1ms);
    EXPECT(rt.block_on(process_settings) == before);
    EXPECT(process_settings() == before);
    const goro::runtime asked({.preempt_signal = SIGURG});
    EXPECT(process_settings() != before);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("a thousand runtimes with I/O in flight leave no thread, descriptor or memory") {
  const auto child = test::run_in_child([] {
    const auto listener = goro::net::listen("127.0.0.1:0").value();
    const auto live_and_die = [&](int times) {
      for (int time = 0; time < times; ++time) {
        std::atomic<int> ended{0};
        goro::runtime rt({.procs = 2});
        rt.block_on(start_io, listener, &ended);
        EXPECT_EQ(rt.shutdown(30s), 0);
        EXPECT_EQ(ended, 2);
      }
    };
    const auto descriptors = open_descriptors();
    // TSan starts a thread of its own beside the first, and an emulator may have one already.
    const long threads = test::process::threads() + (test::sanitized ? 1 : 0);
    live_and_die(20);
    const long resident = test::process::resident_bytes();
    live_and_die(test::scaled(1000));
    // A joined thread is listed for a moment longer.
    while (test::process::threads() > threads) std::this_thread::sleep_for(1ms);
    EXPECT(open_descriptors() == descriptors);
    EXPECT(goro::detail::the_newest_grave.load() == nullptr);
    EXPECT(test::sanitized || test::process::resident_bytes() - resident < 1 << 20);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("a forked child is refused at once, and its parent's I/O goes on") {
  const auto child = test::run_in_child([] {
    auto rt = std::make_unique<goro::runtime>();
    const auto listener = goro::net::listen("127.0.0.1:0").value();
    const auto accepted = rt->spawn([=]() -> goro::task<bool> {
      const auto stream = co_await listener.accept();
      co_return stream.has_value();
    });
    const goro::chan<int> silent;
    const auto use_everything = [&] {
      const bool refused = refused_as_forked([&] { rt->go([] {}); }) &&
                           refused_as_forked([&] { rt->block_on(twice, 1); }) &&
                           refused_as_forked([&] { rt->shutdown(); }) &&
                           refused_as_forked([&] { (void)silent.blocking_recv(); }) &&
                           refused_as_forked([] { goro::run([] {}); });
      rt.reset();
      return refused;
    };
    EXPECT_EQ(status_of_fork(use_everything), 0);
    EXPECT(rt->block_on([=] { return goro::net::dial(listener.local_address()); }));
    EXPECT(accepted.blocking_get());
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("a goroutine that forks and then awaits in the child aborts with a message") {
  const auto child = test::run_in_child([] {
    goro::runtime().block_on([]() -> goro::task<> {
      const pid_t forked = fork();
      if (forked == 0) co_await goro::sleep(1ms);
      int status = 0;
      while (waitpid(forked, &status, 0) < 0 && errno == EINTR) {}
      EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    });
  });
  CHECK(child.succeeded());
  CHECK(child.printed("fatal: used in a child that was forked"));
}

TEST_CASE("a child that is forked before or between runtimes can start its own") {
  const auto child = test::run_in_child([] {
    if (test::sanitized) return;  // TSan refuses threads after a fork that had several.
    EXPECT_EQ(status_of_fork([] { return goro::run(twice, 3) == 6; }), 0);
    EXPECT_EQ(goro::run(twice, 1), 2);
    EXPECT_EQ(status_of_fork([] { return goro::runtime().block_on(twice, 2) == 4; }), 0);
  });
  INFO(child.output);
  CHECK(child.succeeded());
}

TEST_CASE("fork and exec passes on none of a runtime's descriptors") {
  const auto child = test::run_in_child([] {
    const auto list_in_new_program = [] {
      return execlp("sh", "sh", "-c", "echo open: $(ls /proc/self/fd) >&2", nullptr) == 0;
    };
    EXPECT_EQ(status_of_fork(list_in_new_program), 0);
    std::atomic<int> ended{0};
    goro::runtime rt({.procs = 2});
    rt.block_on(start_io, goro::net::listen("127.0.0.1:0").value(), &ended);
    EXPECT_EQ(status_of_fork(list_in_new_program), 0);
    EXPECT_EQ(rt.block_on([&] { return status_of_fork(list_in_new_program); }), 0);
  });
  REQUIRE(child.succeeded());
  std::vector<std::string> lists;
  std::istringstream lines(child.output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("open: ")) lists.push_back(line);
  }
  REQUIRE(lists.size() == 3);
  CHECK(lists[1] == lists[0]);
  CHECK(lists[2] == lists[0]);
}
