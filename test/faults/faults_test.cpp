// Whatever fails beneath goro, a program gets the right result or an error that names the cause,
// and nothing hangs or leaks. All of this runs on four-slot run queues: see seam.hpp.
#include "seam.hpp"

// The rest comes after the seam.
#include "../sched/process.hpp"
#include "workloads.hpp"

#include <sys/ioctl.h>

using namespace std::chrono_literals;
using goro::task;
using test::fault;
using test::site;
using when = test::pattern_of_failure;
using workloads::workload;

namespace {

bool is_caused_by(const std::exception_ptr& thrown, int error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return error == ENOMEM;
  } catch (const std::system_error& failure) {
    return failure.code() == static_cast<std::errc>(error);
  } catch (...) {
    return false;
  }
}

void expect_cause(const std::exception_ptr& thrown, int error, int strikes) {
  if (!thrown || (strikes > 0 && is_caused_by(thrown, error))) return;
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& other) {
    test::expect(false, __FILE__, __LINE__, other.what());
  }
}

/// A goroutine that finds no memory for its first frame panics.
void accept_bad_alloc(const std::exception_ptr& thrown) { EXPECT(is_caused_by(thrown, ENOMEM)); }

goro::options tiny(int procs) {
  return {.procs = procs, .ring_entries = 2, .on_panic = accept_bad_alloc};
}

/// What must be given back.
struct holdings {
  bool operator==(const holdings&) const = default;

  std::size_t goroutines = goro::num_goroutines();
  long blocks = test::the_blocks_in_use;
  int descriptors = test::open_descriptors();
};

/// Runs a workload under one fault, and gives how often that struck. It allocates nothing itself.
task<int> attempt(workload work, site where, when failing, int error) {
  const holdings before;
  std::exception_ptr thrown;
  int strikes = 0;
  {
    const fault injected(where, failing, error);
    try {
      co_await work.run();
    } catch (...) {
      thrown = std::current_exception();
    }
    strikes = injected.strikes();
  }
  expect_cause(thrown, error, strikes);
  while (holdings() != before) co_await goro::sleep(50us);
  co_return strikes;
}

/// Fails the first call at `where`, then the second, until the workload makes no such call: that
/// call alone, and then every call from there on. Gives the number of runs that met a failure.
int sweep(const std::vector<workload>& each, site where, int error, int procs) {
  int struck = 0;
  for (const workload& work : each) {
    INFO(work.name);
    test::run(tiny(procs), [&]() -> task<> {
      for (const auto failing : {when::only, when::from}) {
        for (int call = 0;; ++call, ++struck) {
          const int strikes = co_await attempt(work, where, failing(call), error);
          if (strikes == 0) break;
        }
      }
    });
  }
  return struck;
}

/// The same for a function that starts and ends a runtime of its own.
void sweep_runtime(void (*whole_life)(), site where, int error) {
  const test::watchdog guard;
  for (const auto failing : {when::only, when::from}) {
    int call = 0;
    for (int strikes = 1; strikes > 0; ++call) {
      const int descriptors = test::open_descriptors();
      std::exception_ptr thrown;
      try {
        const fault injected(where, failing(call), error);
        const goro::defer count([&] { strikes = injected.strikes(); });
        whole_life();
      } catch (const std::system_error& failure) {
        // Without the memory for a thread's record, there is no thread.
        const bool no_thread = test::contains(failure.what(), "goro could not start a thread");
        EXPECT(no_thread || test::contains(failure.what(), "goro ") ||
               test::contains(failure.what(), "io_uring"));
        if (!no_thread || where != site::allocation) thrown = std::current_exception();
      } catch (...) {
        thrown = std::current_exception();
      }
      expect_cause(thrown, error, strikes);
      EXPECT_EQ(test::open_descriptors(), descriptors);
      while (test::process::workers() > 0) std::this_thread::sleep_for(100us);
    }
    EXPECT(call > 1);
  }
}

void run_and_resize() {
  goro::options chosen = tiny(2);
  chosen.dump_signal = SIGUSR2;
  const int answer = goro::run(chosen, []() -> task<int> {
    goro::set_procs(3);
    co_await goro::sleep(10us);
    co_return 42;
  });
  EXPECT_EQ(answer, 42);
}

void embed_and_shut_down() {
  goro::runtime embedded(tiny(2));
  const goro::defer stop([&] { (void)embedded.shutdown(20ms); });
  embedded.go([]() -> task<> { co_await goro::sleep(1h); });
  embedded.block_on([]() -> task<> { co_await goro::sleep(100us); });
}

/// Runs every workload with descriptors at once, several times over. None may fail.
void expect_no_failure() {
  for (const int procs : {1, 3}) {
    test::run(tiny(procs), []() -> task<> {
      const holdings before;
      const auto run_one = [](std::size_t index) {
        return workloads::with_descriptors[index % workloads::with_descriptors.size()].run();
      };
      (co_await goro::for_each(std::views::iota(0U, 24U), 12, run_one)).value();
      while (holdings() != before) co_await goro::sleep(50us);
    });
  }
}

bool has_ring() { return goro::run(goro::current_backend) == goro::backend::uring; }

}  // namespace

TEST_CASE("wherever memory runs out, the program gets bad_alloc and loses nothing") {
  CHECK(sweep(workloads::without_descriptors, site::allocation, ENOMEM, 1) > 100);
  CHECK(sweep(workloads::with_descriptors, site::allocation, ENOMEM, 1) > 100);
  const std::vector<workload> parallel{{"goroutines", workloads::goroutines},
                                       {"groups", workloads::groups},
                                       {"channels", workloads::channels},
                                       {"contexts", workloads::contexts},
                                       {"TCP", workloads::tcp}};
  CHECK(sweep(parallel, site::allocation, ENOMEM, 2) > 100);
}

TEST_CASE("a runtime that finds no memory, thread or descriptor says so and leaves nothing") {
  for (const auto whole_life : {run_and_resize, embed_and_shut_down}) {
    sweep_runtime(whole_life, site::allocation, ENOMEM);
    sweep_runtime(whole_life, site::thread, EAGAIN);
    sweep_runtime(whole_life, site::set_up, EMFILE);
    sweep_runtime(whole_life, site::set_up, ENOMEM);
    if (!has_ring()) sweep_runtime(whole_life, site::watch, ENOSPC);
  }
}

TEST_CASE("a third ring that finds no memory shrinks, and no ring's sleep counts as iowait") {
  if (!has_ring()) return;
  const int descriptors = test::open_descriptors();
  const fault third(site::ring, when::only(2), ENOMEM);
  test::run({.procs = 8}, []() -> task<> {
    EXPECT(goro::procs() == 8 && goro::current_backend() == goro::backend::uring);
    co_await workloads::readiness();
  });
  CHECK(third.strikes() == 1);
  CHECK(test::open_descriptors() == descriptors);
  CHECK(test::needless_iowaits() == 0);
}

TEST_CASE("a pool that cannot map more throws bad_alloc, and serves again from what is freed") {
  test::run(tiny(2), []() -> task<> {
    const holdings before;
    {
      const fault no_mapping(site::mapping, when::from(0), ENOMEM);
      std::vector<goro::chan<char>> hoard;
      const auto hoard_all = [&] {
        for (;;) hoard.emplace_back(1000);
      };
      EXPECT_THROWS(std::bad_alloc, "", hoard_all());
      EXPECT(no_mapping.strikes() > 0);
      // Each step frees about one slab, which the first new size of block takes.
      for (int failed = 1; failed > 0 && !hoard.empty();) {
        hoard.resize(hoard.size() - std::min<std::size_t>(hoard.size(), 60));
        failed = 0;
        for (const workload& work : workloads::without_descriptors) {
          try {
            co_await work.run();
          } catch (const std::bad_alloc&) {
            ++failed;
          }
        }
      }
    }
    for (const workload& work : workloads::without_descriptors) co_await work.run();
    while (holdings() != before) co_await goro::sleep(50us);
  });
}

TEST_CASE("a dump signal that finds no memory says so, and the program goes on") {
  const auto child = test::run_in_child([] {
    goro::run({.procs = 1, .dump_signal = SIGUSR2}, []() -> task<> {
      const fault no_memory(site::allocation, when::from(0));
      kill(getpid(), SIGUSR2);
      while (no_memory.strikes() == 0) co_await goro::sleep(100us);
    });
  });
  test::expect_success(child);
  CHECK(child.printed("no memory for a dump"));
}

TEST_CASE("work that finds no new thread makes do with those there are, or says so") {
  CHECK(sweep(workloads::without_descriptors, site::thread, EAGAIN, 2) > 0);
  sweep(workloads::with_descriptors, site::thread, EAGAIN, 2);
}

TEST_CASE("a hand-off and a blocking call that found no thread get one when there is") {
  test::run(tiny(1), []() -> task<> {
    std::atomic<bool> relieved = false;
    goro::go([&] { relieved = true; });
    const fault no_thread(site::thread, {0, 4, 1}, EAGAIN);
    while (!relieved) std::this_thread::sleep_for(100us);
    EXPECT(no_thread.strikes() > 0);
    co_return;
  });
  test::run(tiny(1), []() -> task<> {
    std::atomic<int> arrived = 0;
    const auto meet = [&] {
      for (++arrived; arrived < 4;) std::this_thread::sleep_for(100us);
    };
    const auto first = goro::spawn([&] { return goro::blocking(meet); });
    co_await test::until([&] { return arrived == 1; });
    const fault no_thread(site::thread, {0, 40, 1}, EAGAIN);
    co_await goro::all(goro::blocking(meet), goro::blocking(meet), goro::blocking(meet));
    co_await first;
    EXPECT(no_thread.strikes() > 0);
  });
}

TEST_CASE("a descriptor that cannot be made or watched gives the system's error") {
  CHECK(sweep(workloads::with_descriptors, site::set_up, EMFILE, 1) > 10);
  // A ring polls only for the waits that are not over by the time that it submits.
  CHECK(sweep(workloads::with_descriptors, site::watch, ENOMEM, 1) > 0);
}

TEST_CASE("interrupted and refused calls are made again") {
  for (const int error : {EINTR, EAGAIN, EBUSY, ECANCELED}) {
    if (error != EINTR && !has_ring()) continue;
    INFO(std::system_category().message(error));
    const fault entering(site::enter, when::one_in(3), error == ECANCELED ? ENOMEM : error);
    const fault transferring(site::transfer, when::one_in(3), error == EBUSY ? EINTR : error);
    expect_no_failure();
    CHECK(entering.strikes() > 0);
    CHECK(transferring.strikes() > 0);
  }
}

TEST_CASE("short transfers and short submissions are carried on") {
  const fault transfers(site::length, when::one_in(2)), submissions(site::batch, when::one_in(2));
  expect_no_failure();
  CHECK(transfers.strikes() > 0);
  CHECK((submissions.strikes() > 0) == has_ring());
}

TEST_CASE("completions that overflow their queue each arrive once, while the ring is refused") {
  const fault busy(site::enter, when::one_in(4), has_ring() ? EBUSY : EINTR);
  const int overflows_before = test::overflows_seen();
  test::run(tiny(1), []() -> task<> {
    static constexpr int count = 200;
    std::vector<goro::pipe_ends> pipes;
    while (pipes.size() < count) pipes.push_back(goro::pipe().value());
    const auto doomed = goro::context().with_cancel();
    test::ledger delivered(count);
    goro::wait_group readers;
    for (int index = 0; index < count; ++index) {
      readers.go([&, index]() -> task<> {
        std::array<unsigned char, 2> buffer{};
        const goro::context limit = index % 2 == 0 ? goro::context() : goro::context(doomed);
        auto got = co_await goro::with(limit, pipes[index].reader.read(buffer));
        if (!got && limit.err()) got = co_await pipes[index].reader.read(buffer);
        EXPECT_EQ(got.value(), 1);
        delivered.mark(buffer[0]);
      });
    }
    co_await test::until([] { return goro::stats().waiting == count; });
    co_await goro::sleep(5ms);
    for (int index = 0; index < count; ++index) {
      EXPECT_EQ(write(pipes[index].writer.native_handle(), &index, 1), 1);
    }
    doomed.cancel();
    co_await readers.wait();
    EXPECT_EQ(delivered.lost_or_doubled(), 0);
  });
  CHECK((test::overflows_seen() > overflows_before) == has_ring());
}

TEST_CASE("a cancellation that misses its request is sent again") {
  if (!has_ring()) return;
  test::run(tiny(1), []() -> task<> {
    const test::connection link = co_await workloads::connect();
    co_await goro::sleep(1ms);
    const fault misses(site::cancel, {0, 2, 1});
    std::array<char, 1> buffer{};
    const auto got = co_await goro::timeout(1ms, link.server.read(buffer));
    EXPECT_EQ(got.error(), std::errc::timed_out);
    EXPECT_EQ(misses.strikes(), 3);
  });
}

TEST_CASE("a request that the ring refused is tried again while its P's goroutine computes") {
  if (!has_ring()) return;
  test::run(tiny(1), []() -> task<> {
    const test::connection link = co_await workloads::connect();
    co_await goro::sleep(1ms);
    std::optional<fault> refusal(std::in_place, site::enter, when::from(0), EAGAIN);
    const auto writer = goro::spawn([&]() -> task<> { EXPECT(co_await link.client.write("x")); });
    while (refusal->strikes() < 3) co_await goro::yield();
    refusal.reset();
    for (int queued = 0; queued == 0;) ioctl(link.server.native_handle(), FIONREAD, &queued);
    co_await writer;
  });
}

TEST_CASE("a reactor that can no longer work ends the program with the cause") {
  const auto dies_saying = [](site where, int error, std::string_view cause) {
    const auto child = test::run_in_child([=] {
      goro::run({.procs = 1}, [=]() -> task<> {
        const fault broken(where, when::from(0), error);
        for (;;) co_await goro::sleep(1ms);
      });
    });
    INFO(child.output);
    CHECK((child.aborted() && child.printed(cause)));
  };
  dies_saying(site::enter, EBADF, "failed: Bad file descriptor");
  if (has_ring()) dies_saying(site::completion, 0, "dropped an io_uring completion");
}

TEST_CASE("a runtime takes its requests back from a ring that keeps refusing") {
  const fault busy(site::enter, when::one_in(2), EINTR), submissions(site::batch, when::one_in(2));
  for (int round = 0; round < 10; ++round) {
    const auto ends = goro::pipe().value();
    static std::array<char, 1> buffer;
    test::run(tiny(2), [&]() -> task<> {
      goro::go([reader = ends.reader]() -> task<> { (void)co_await reader.read(buffer); });
      co_await goro::sleep(round * 50us);
    });
    char byte = 0;
    CHECK(write(ends.writer.native_handle(), "x", 1) == 1);
    CHECK(read(ends.reader.native_handle(), &byte, 1) == 1);
    ends.reader.close();
    ends.writer.close();
  }
}

TEST_CASE("on four-slot run queues every goroutine runs once") {
  REQUIRE(goro::detail::run_queue::capacity == 4);
  test::run_on_1_2_16([]() -> task<> {
    static constexpr int count = test::scaled(2000);
    test::ledger ran(count);
    const goro::chan<> gate;
    co_await test::in_parallel(count, [&](int index) -> task<> {
      if (index == count - 1) gate.close();
      (void)co_await gate.recv();
      co_await goro::yield();
      EXPECT_EQ(co_await workloads::fibonacci(3), 2);
      ran.mark(index);
    });
    EXPECT_EQ(ran.lost_or_doubled(), 0);
  });
}
