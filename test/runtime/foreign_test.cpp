// Results that come from outside: promises, and other libraries' awaitables.
#include "support.hpp"

#include <coroutine>

using namespace std::chrono_literals;

namespace {

/// A thread that resumes the coroutines handed to it, as another library's pool would.
class resumer {
 public:
  resumer() = default;
  resumer(const resumer&) = delete;
  resumer& operator=(const resumer&) = delete;
  ~resumer() { queue_.close(); }

  struct echo {
    static bool await_ready() noexcept { return false; }
    void await_suspend(std::coroutine_handle<> waiting) {
      EXPECT(pool->queue_.try_send(std::pair(this, waiting)));
    }
    [[nodiscard]] int await_resume() const noexcept { return answer; }

    resumer* pool;
    int question, answer = 0;
  };

  echo ask(int question) { return {this, question}; }

 private:
  goro::chan<std::pair<echo*, std::coroutine_handle<>>> queue_{goro::unbounded};
  std::jthread thread_{[this] {
    while (const auto job = queue_.blocking_recv()) {
      job->first->answer = job->first->question;
      job->second.resume();
    }
  }};
};

/// An awaiter whose `await_suspend` is `Suspend`.
template <class Suspend>
struct suspending {
  explicit suspending(Suspend how) : suspend(how) {}
  static bool await_ready() noexcept { return false; }
  auto await_suspend(std::coroutine_handle<> waiting) { return suspend(waiting); }
  static int await_resume() noexcept { return 7; }

  Suspend suspend;
};

/// Another library's lazy task, which uses symmetric transfer both ways.
struct lazy {
  struct promise_type {
    struct go_back : std::suspend_always {
      static auto await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };
    lazy get_return_object() { return lazy(handle::from_promise(*this)); }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static go_back final_suspend() noexcept { return {}; }
    void return_value(int given) noexcept { value = given; }
    static void unhandled_exception() { std::terminate(); }

    std::coroutine_handle<> caller;
    int value = 0;
  };
  using handle = std::coroutine_handle<promise_type>;

  struct awaiter : std::suspend_always {
    [[nodiscard]] handle await_suspend(std::coroutine_handle<> caller) const noexcept {
      frame.promise().caller = caller;
      return frame;
    }
    [[nodiscard]] int& await_resume() const noexcept { return frame.promise().value; }

    handle frame;
  };

  explicit lazy(handle made) : frame(made) {}
  lazy(lazy&& other) noexcept : frame(std::exchange(other.frame, {})) {}
  ~lazy() {
    if (frame) frame.destroy();
  }
  awaiter operator co_await() const noexcept { return {{}, frame}; }

  handle frame;
};

lazy add_one(resumer& pool, int n) { co_return 1 + co_await pool.ask(n); }

struct ready_elsewhere {};
std::suspend_never operator co_await(ready_elsewhere) { return {}; }

}  // namespace

TEST_CASE("foreign awaitables resumed on another thread go on in the runtime, with their values") {
  resumer pool;
  test::run_on_1_2_16([&]() -> goro::task<> {
    constexpr int rounds = test::scaled(500);
    std::atomic<long> sum{0};
    goro::wait_group all;
    for (int started = 0; started < 20; ++started) {
      all.go([&]() -> goro::task<> {
        for (int n = 0; n < rounds; ++n) {
          const int direct = co_await pool.ask(n);
          const int nested = co_await add_one(pool, n);
          sum += nested - direct;
          EXPECT(goro::num_goroutines() > 0);
        }
      });
    }
    co_await all.wait();
    EXPECT_EQ(sum, 20 * rounds);
    EXPECT_EQ(goro::detail::this_thread().sched->foreign_waits, 0);
  });
}

TEST_CASE("every form of await_suspend and operator co_await is honoured") {
  test::run_on_1([]() -> goro::task<> {
    using handle = std::coroutine_handle<>;
    suspending declines([](handle) { return false; });
    suspending resumes([](handle waiting) { waiting.resume(); });
    suspending returns_it([](handle waiting) { return waiting; });
    suspending throws([](handle) { throw std::range_error("refused"); });
    suspending destroys([](handle waiting) { waiting.destroy(); });
    for (int round = 0; round < test::scaled(100'000); ++round) {
      EXPECT_EQ(co_await declines, 7);
      EXPECT_EQ(co_await resumes, 7);
      EXPECT_EQ(co_await returns_it, 7);
    }
    EXPECT_THROWS(std::range_error, "refused", co_await throws);
    EXPECT_THROWS(goro::cancelled, "", co_await destroys);
    co_await ready_elsewhere();
    EXPECT_EQ(goro::detail::this_thread().sched->foreign_waits, 0);
  });
}

TEST_CASE("cancellation waits for a foreign awaitable, and keeps its value") {
  test::run_on_1([]() -> goro::task<> {
    std::jthread late;
    suspending slow([&](std::coroutine_handle<> waiting) {
      EXPECT_EQ(goro::detail::this_thread().sched->foreign_waits, 1);
      late = std::jthread([waiting] { std::this_thread::sleep_for(20ms), waiting.resume(); });
    });
    EXPECT_EQ(co_await goro::timeout(1ms, slow), goro::result<int>(7));
  });
}

TEST_CASE("a foreign awaitable may be resumed after its runtime has gone") {
  std::coroutine_handle<> kept;
  bool went_on = false;
  test::run_on_1([&]() -> goro::task<> {
    goro::go([&]() -> goro::task<> {
      suspending keeps([&](std::coroutine_handle<> waiting) { kept = waiting; });
      co_await keeps;
      went_on = true;
    });
    co_await goro::yield();
  });
  REQUIRE(kept);
  kept.resume();
  CHECK_FALSE(went_on);
}

TEST_CASE("of the threads that race to complete a promise, exactly one does") {
  test::run_on_1_2_16([]() -> goro::task<> {
    for (int round = 0; round < test::scaled(200); ++round) {
      const goro::promise<std::unique_ptr<int>> answer;
      std::atomic<int> winners{0};
      const auto offer = [&winners, answer](int n) {
        auto mine = std::make_unique<int>(n);
        if (answer.set_value(std::move(mine))) winners += n;
      };
      std::thread first(offer, 1), second(offer, 2);
      const auto got = co_await answer;
      first.join();
      second.join();
      EXPECT_EQ(**got, winners);
    }
  });
}

TEST_CASE("a promise gives its error, and breaks when its last copy is dropped") {
  test::run_on_1([]() -> goro::task<> {
    const goro::promise<int> failed;
    EXPECT_THROWS(goro::panic, "empty error code", failed.set_error(std::error_code()));
    EXPECT(failed.set_error(std::errc::io_error));
    EXPECT(!failed.set_value(1));
    EXPECT_EQ((co_await failed).error(), std::errc::io_error);

    goro::promise<> dropped;
    const auto future = dropped.get_future();
    goro::go([kept = std::move(dropped)]() -> goro::task<> { co_await goro::sleep(1ms); });
    EXPECT_EQ((co_await future).error(), goro::errc::broken_promise);
    EXPECT_THROWS(goro::panic, "moved from", dropped.set_value());  // NOLINT(*-use-after-move)
  });
}

TEST_CASE(
    "a wait on a promise that is cancelled or not chosen leaves the value, which comes once") {
  test::run_on_1([]() -> goro::task<> {
    const goro::promise<std::string> name;
    EXPECT_EQ((co_await goro::timeout(1ms, name)).error(), std::errc::timed_out);
    EXPECT_EQ((co_await goro::select(name.wait(), goro::sleep(1ms))).index(), 1);
    name.set_value("goro");
    const auto chosen = co_await goro::select(name.wait(), goro::sleep(1h));
    EXPECT_EQ(*std::get<0>(chosen), "goro");
    EXPECT_THROWS(goro::panic, "awaited twice", co_await name);
  });
}

TEST_CASE("a plain thread can wait for a promise that a goroutine completes") {
  const test::watchdog guard;
  const goro::promise<int> answer;
  goro::runtime rt({.procs = 1});
  rt.go([answer] { answer.set_value(42); });
  CHECK(answer.blocking_get().value() == 42);
}
