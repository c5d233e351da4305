// No goroutine can stall the others. lock_hogs.cpp has the hogs that hold locks.
#include "sched/process.hpp"
#include "sched/vitals.hpp"
#include "support.hpp"

#include <poll.h>
#include <semaphore.h>

#include <set>

using namespace std::chrono_literals;

namespace {

std::chrono::nanoseconds thread_time() { return test::process::cpu_time(CLOCK_THREAD_CPUTIME_ID); }

void compute_for(std::chrono::nanoseconds span) {
  for (const auto end = thread_time() + span; thread_time() < end;) {
    for (std::atomic<int> step = 0; step < 1000;) ++step;
  }
}

/// Goroutines that do not await until they are told to stop.
class hogs {
 public:
  /// Starts `count` goroutines that call `step` again and again.
  template <class Step>
  void start(int count, Step step) {
    for (int hog = 0; hog < count; ++hog) {
      group_.go([this, step] {
        ++running_;
        while (!stop_.load(std::memory_order_relaxed)) step();
      });
    }
    started_ += count;
  }
  void spin(int count) {
    start(count, [] {});
  }

  [[nodiscard]] int running() const { return running_; }
  goro::task<> all_running() {
    return test::until([this] { return running_ == started_; });
  }
  goro::task<> stop() {
    stop_ = true;
    co_await group_.wait();
  }

 private:
  goro::wait_group group_;
  std::atomic<bool> stop_ = false;
  std::atomic<int> running_ = 0;
  int started_ = 0;
};

/// The CPUs that the process uses over a while.
goro::task<double> cpus_in_use() {
  const auto start = goro::clock::now();
  const auto cpu_before = test::process::cpu_time();
  co_await goro::sleep(400ms);
  const std::chrono::duration<double> used = test::process::cpu_time() - cpu_before;
  co_return used / (goro::clock::now() - start);
}

/// `count` goroutines that each make one call, and the threads that those were made on.
template <class Call>
goro::task<std::size_t> threads_used_by(int count, Call call) {
  std::vector<pid_t> threads(static_cast<std::size_t>(count));
  goro::wait_group callers;
  for (pid_t& thread : threads) {
    callers.go([&] {
      call();
      thread = gettid();
    });
  }
  co_await callers.wait();
  EXPECT_EQ(std::ranges::count(threads, 0), 0);
  co_return std::set(threads.begin(), threads.end()).size();
}

void nap() { std::this_thread::sleep_for(5ms); }

/// Sets the stack size of the threads that start from now on.
void set_thread_stack(std::size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  EXPECT_EQ(pthread_attr_setstacksize(&attributes, bytes), 0);
  EXPECT_EQ(pthread_setattr_default_np(&attributes), 0);
  pthread_attr_destroy(&attributes);
}

std::atomic<int> host_signals = 0;
struct sigaction replaced_action;

}  // namespace

TEST_CASE("endless loops on one P stop nothing else") {
  const goro::backend backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  const int signal = GENERATE(SIGURG, 0);
  test::run({.procs = 1, .backend = backend, .preempt_signal = signal}, []() -> goro::task<> {
    hogs endless;
    endless.spin(2);
    co_await endless.all_running();
    co_await test::check_vitals();
    co_await endless.stop();
  });
}

TEST_CASE("blocked calls on one P stop nothing else") {
  const goro::backend backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  test::run({.procs = 1, .backend = backend}, []() -> goro::task<> {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    std::mutex held;
    goro::wait_group blocked;
    blocked.go([&] {
      const std::lock_guard lock(held);
      blocked.go([&] { const std::lock_guard behind(held); });
      char byte = 0;
      EXPECT_EQ(read(ends[0], &byte, 1), 0);
    });
    blocked.go([] { usleep(50'000); });
    co_await test::check_vitals();
    close(ends[1]);
    co_await blocked.wait();
    close(ends[0]);
  });
}

TEST_CASE("sockets whose requests a stuck thread submitted are still served") {
  const goro::backend backend = GENERATE(goro::backend::automatic, goro::backend::epoll);
  const int procs = GENERATE(1, 4);
  const bool spinning = GENERATE(true, false);
  test::run({.procs = procs, .backend = backend}, [spinning]() -> goro::task<> {
    const auto [near, far] = co_await test::connect();
    goro::go(test::echo, far);
    co_await test::check_echo(near);  // The echo's next read is now this thread's.

    static sem_t served;
    sem_init(&served, 0, 0);
    std::atomic<bool> done = false;
    goro::go([&, stream = near]() -> goro::task<> {
      co_await goro::sleep(5ms);
      co_await test::check_echo(stream);
      sem_post(&served);
      done = true;
    });
    if (!spinning) EXPECT_EQ(sem_wait(&served), 0);
    while (!done) {}
  });
}

TEST_CASE("200 endless loops still let a ticker run") {
  test::run_on_1([]() -> goro::task<> {
    hogs endless;
    endless.spin(test::sanitized ? 50 : 200);
    const goro::ticker ticker(5ms);
    for (int tick = 0; tick < 10; ++tick) co_await ticker.tick();
    co_await endless.all_running();
    for (int tick = 0; tick < 10; ++tick) co_await ticker.tick();
    EXPECT(goro::num_goroutines() > 50);
    co_await endless.stop();
  });
}

TEST_CASE("run returns while goroutines spin, and they end at their next wait") {
  const test::watchdog guard;
  const long threads_before = test::process::threads();
  for (const int procs : {1, 2, 16}) {
    const auto running = std::make_shared<std::atomic<int>>(0);
    goro::run({.procs = procs}, [running]() -> goro::task<> {
      for (int hog = 0; hog < 4; ++hog) {
        goro::go([running]() -> goro::task<> {
          for (++*running; *running > 0;) {}
          goro::go([] { EXPECT(false && "started"); });
          co_await goro::sleep(1ns);
          EXPECT(false && "resumed");
        });
      }
      while (*running < 4) co_await goro::sleep(5ms);
    });
    CHECK(running->exchange(0) == 4);
  }
  while (test::process::threads() > threads_before) std::this_thread::sleep_for(1ms);
}

TEST_CASE("hogs on one P share it evenly and use about one CPU") {
  test::run_on_1([]() -> goro::task<> {
    std::array<std::atomic<long>, 4> steps{};
    hogs endless;
    for (auto& mine : steps) {
      endless.start(1, [&mine] {
        compute_for(50us);
        ++mine;
      });
    }
    co_await endless.all_running();
    for (auto& mine : steps) mine = 0;
    EXPECT(co_await cpus_in_use() < 1.4);
    // Turns are even, but on a busy machine the CPU that the kernel gives in each is so only on
    // average. A bias never evens out, and meets the watchdog.
    co_await test::until([&] {
      const long fewest = *std::ranges::min_element(steps);
      return fewest > 2000 && *std::ranges::max_element(steps) < 2 * fewest;
    });
    co_await endless.stop();
  });
}

TEST_CASE("lowering procs lowers the CPU that hogs use") {
  test::run({.procs = 4}, []() -> goro::task<> {
    hogs endless;
    endless.spin(4);
    co_await endless.all_running();
    goro::set_procs(1);
    co_await goro::sleep(100ms);
    EXPECT(co_await cpus_in_use() < 1.4);
    co_await endless.stop();
  });
}

TEST_CASE("a goroutine that computes after a blocked call counts against procs again") {
  test::run_on_1([]() -> goro::task<> {
    hogs endless;
    endless.start(3, [] {
      static thread_local bool napped = false;
      if (!std::exchange(napped, true)) std::this_thread::sleep_for(30ms);
    });
    co_await goro::sleep(60ms);
    EXPECT(co_await cpus_in_use() < 1.4);
    co_await endless.stop();
  });
}

TEST_CASE("timers are served while an endless loop is on probation") {
  test::run({.procs = 1, .time_slice = 1ms}, []() -> goro::task<> {
    hogs endless;
    constexpr int count = 12;  // The 5th is on probation for 50 ms, and the 10th for 100.
    std::array<std::atomic<int>, count + 1> woken_beside{};
    goro::wait_group sleepers;
    for (int place = 1; place <= 200; ++place) {
      sleepers.go([&, place]() -> goro::task<> {
        co_await goro::sleep(place * 2ms);
        ++woken_beside.at(endless.running());
      });
    }
    co_await goro::yield();
    endless.spin(count);
    co_await sleepers.wait();
    // A hand-off by itself lets only one sleeper past the loops that are queued.
    EXPECT(std::any_of(&woken_beside[1], &woken_beside[count],
                       [](const std::atomic<int>& woken) { return woken >= 5; }));
    co_await endless.stop();
  });
}

TEST_CASE("many long computations do not become as many threads") {
  test::run({.procs = 2}, []() -> goro::task<> {
    EXPECT(co_await threads_used_by(100, [] { compute_for(10ms); }) <= 48);
  });
}

TEST_CASE("an endless loop behind many long computations is still displaced") {
  test::run_on_1([]() -> goro::task<> {
    goro::wait_group batch;
    for (int job = 0; job < 20; ++job) batch.go([] { compute_for(10ms); });
    hogs endless;
    endless.spin(2);
    co_await batch.wait();
    co_await endless.all_running();
    co_await test::check_vitals();
    co_await endless.stop();
  });
}

TEST_CASE("hogs may use the runtime while they are being preempted") {
  test::run({.procs = 2, .time_slice = 100us}, []() -> goro::task<> {
    constexpr int workers = 6;
    constexpr int rounds = 30;
    const goro::chan<std::string> results(goro::unbounded);
    for (int worker = 0; worker < workers; ++worker) {
      goro::go([results]() -> goro::task<> {
        for (int round = 0; round < rounds; ++round) {
          for (int piece = 0; piece < 10; ++piece) {
            compute_for(round * 20us);
            goro::go([results] { results.try_send(std::string(50, 'x')).value(); });
          }
          if (round % 3 == 0) co_await goro::sleep(10us);
          if (round % 5 == 0) usleep(200);
        }
      });
    }
    for (int left = workers * rounds * 10; left > 0; --left) {
      EXPECT_EQ(co_await results.recv(), std::string(50, 'x'));
    }
    co_await test::until([] { return goro::num_goroutines() == 1; });
    EXPECT_EQ(results.size(), 0);
  });
}

TEST_CASE("a thread that was given a P just after it decided to pause keeps that P") {
  test::run({.procs = 2, .time_slice = 1h}, [] {
    goro::detail::thread_state& thread = goro::detail::this_thread();
    goro::detail::preemption::pause(thread, *thread.self, *thread.sched);
    EXPECT_EQ(goro::stats().preemptions, 0);
  });
}

TEST_CASE("the runtime may be resized and stopped at any point of a hand-off") {
  const test::watchdog guard;
  const long threads_before = test::process::threads();
  const auto unruly = [](int seed, std::shared_ptr<std::atomic<int>> steps) -> goro::task<> {
    for (int step = seed;; step += seed, ++*steps) {
      compute_for(step % 5 * 700us);
      if (step % 3 == 0) usleep(100);
      if (step % 4 == 0) goro::set_procs(1 + step % 3);
      if (step % 7 == 0) co_await goro::blocking([] { goro::go([] {}); });
      goro::go([] {});
      co_await goro::sleep(step % 2 * 30us);
    }
  };
  for (int round = 0; round < 18; ++round) {
    const goro::options options{
        .procs = 1 + round % 3, .max_threads = round % 4 == 0 ? 3 : 100, .time_slice = 50us};
    const int steps_taken = goro::run(options, [&]() -> goro::task<int> {
      const auto steps = std::make_shared<std::atomic<int>>(0);
      for (int seed = 1; seed <= 6; ++seed) goro::go(+unruly, seed, steps);
      while (*steps < round) co_await goro::sleep(100us);
      co_return steps->load();
    });
    CHECK(steps_taken >= round);
  }
  while (test::process::threads() > threads_before) std::this_thread::sleep_for(1ms);
}

TEST_CASE("a paused thread's lock does not hang a thread that wants it inside the runtime") {
  static std::mutex wanted;
  struct locks_when_moved {
    locks_when_moved() = default;
    locks_when_moved(locks_when_moved&&) noexcept { const std::lock_guard lock(wanted); }
    locks_when_moved& operator=(locks_when_moved&&) = default;
  };
  test::run_on_1([]() -> goro::task<> {
    std::atomic<bool> holding = false;
    goro::wait_group holder;
    holder.go([&] {
      const std::lock_guard lock(wanted);
      holding = true;
      compute_for(60ms);
    });
    co_await test::until([&] { return holding.load(); });
    const goro::chan<locks_when_moved> channel(1);
    EXPECT(channel.try_send(locks_when_moved()));
    co_await holder.wait();
  });
}

TEST_CASE("the preemption signal interrupts no blocking call") {
  test::run({.procs = 1, .backend = goro::backend::epoll}, []() -> goro::task<> {
    hogs mixed;
    std::atomic<int> calls = 0;
    mixed.spin(1);
    mixed.start(3, [&] {
      compute_for(calls % 7 * 300us);
      const timespec span{0, 100'000};
      EXPECT_EQ(nanosleep(&span, nullptr), 0);
      EXPECT_EQ(poll(nullptr, 0, calls++ % 2), 0);
    });
    co_await test::until([&] { return calls > 300; });
    co_await mixed.stop();
  });
}

TEST_CASE("the host's handlers for the signal get its signals, and none of goro's") {
  const auto outcome = test::run_in_child([] {
    const auto signal_beside_hogs = []() -> goro::task<> {
      hogs endless;
      endless.spin(2);
      co_await endless.all_running();
      co_await goro::sleep(30ms);
      EXPECT_EQ(raise(SIGURG), 0);
      co_await endless.stop();
    };
    (void)std::signal(SIGURG, [](int) { ++host_signals; });
    goro::run({.procs = 1}, signal_beside_hogs);
    EXPECT_EQ(host_signals, 1);
    EXPECT_EQ(raise(SIGURG), 0);
    EXPECT_EQ(host_signals, 2);

    struct sigaction chaining{};
    chaining.sa_flags = SA_SIGINFO;
    chaining.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
      host_signals += 10;
      replaced_action.sa_sigaction(signal, info, context);
    };
    sigaction(SIGURG, &chaining, &replaced_action);
    goro::run({.procs = 1}, signal_beside_hogs);
    EXPECT_EQ(host_signals, 13);
  });
  INFO(outcome.output);
  CHECK(outcome.succeeded());
}

TEST_CASE("blocked calls overlap, each on a thread of its own") {
  test::run_on_1([]() -> goro::task<> {
    constexpr int count = test::scaled(1000);
    pthread_barrier_t meeting;
    pthread_barrier_init(&meeting, nullptr, count);
    EXPECT_EQ(co_await threads_used_by(count, [&] { pthread_barrier_wait(&meeting); }), count);
    pthread_barrier_destroy(&meeting);
  });
}

TEST_CASE("spare threads are reused, and retire without failing their requests") {
  // An earlier run may have let go of threads that have yet to end.
  while (test::process::workers() > 0) std::this_thread::sleep_for(1ms);
  test::run_on_1([]() -> goro::task<> {
    std::vector<test::connection> connections;
    for (int round = 0; round < 20; ++round) {
      connections.push_back(co_await test::connect());
      goro::go(test::echo, connections.back().server);
      co_await goro::sleep(100us);  // This thread submits the echo's read, and then loses its P.
      co_await threads_used_by(4, nap);
      // A thread becomes a spare some time after its goroutine has ended.
      co_await test::until([] {
        const int spares = goro::detail::this_thread().sched->spares.size();
        return std::cmp_equal(spares + 1, goro::stats().threads);
      });
    }
    EXPECT(test::process::workers() <= 9);
    while (test::process::workers() > 1) co_await goro::sleep(100ms);
    // The kernel flags work for a thread that is gone, and nothing follows that would clear that.
    EXPECT_EQ(send(connections.front().client.native_handle(), "?", 1, 0), 1);
    co_await test::check_quiet();
    std::array<char, 1> reply{};
    EXPECT(co_await connections.front().client.read_exact(reply));
    for (const test::connection& each : connections) co_await test::check_echo(each.client);
  });
}

TEST_CASE("at max_threads, blocked calls and computations wait for a thread") {
  const int limit = GENERATE(1, 2, 4);
  test::run({.procs = 1, .max_threads = limit}, [limit]() -> goro::task<> {
    EXPECT(std::cmp_less_equal(co_await threads_used_by(20, nap), limit));
    std::mutex shared;
    const auto compute_locked = [&] {
      const std::lock_guard lock(shared);
      compute_for(10ms);
    };
    EXPECT(std::cmp_less_equal(co_await threads_used_by(8, compute_locked), limit));
    EXPECT_EQ(co_await goro::blocking([] { return 5; }), 5);
  });
}

TEST_CASE("failing to create a thread slows the program and does not end it") {
  const auto outcome = test::run_in_child([] {
    goro::run({.procs = 1}, []() -> goro::task<> {
      set_thread_stack(std::size_t{1} << 60);
      EXPECT_THROWS(std::system_error, "", std::jthread([] {}));
      EXPECT(co_await threads_used_by(10, nap) <= 2);
      EXPECT(co_await threads_used_by(4, [] { compute_for(10ms); }) <= 2);
      EXPECT_EQ(co_await goro::blocking([] { return 5; }), 5);

      set_thread_stack(std::size_t{8} << 20);
      hogs endless;
      endless.spin(3);
      co_await endless.all_running();
      co_await endless.stop();
    });
  });
  INFO(outcome.output);
  CHECK(outcome.succeeded());
}
