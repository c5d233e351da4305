#include "fixtures.hpp"

using namespace std::chrono_literals;
using goro::task;

namespace {

/// Awaits `use(object)` again and again, freeing the object the moment that it returns. A waker
/// that still touches it then is caught by the sanitizers.
template <class T, class Use, class... Args>
task<> free_after(Use use, Args... args) {
  for (int round = 0; round < test::scaled(2'000); ++round) {
    const auto object = std::make_unique<T>(args...);
    int published = 0;
    co_await use(*object, published);
    EXPECT_EQ(published, 1);
  }
}

/// Has another goroutine publish, and then unlock.
void pass_on(auto guard, int& published) {
  goro::go([&published, held = std::move(guard)]() mutable {
    published = 1;
    held.unlock();
  });
}

}  // namespace

TEST_CASE("a wait_group releases all its waiters at zero, and can be used again") {
  test::run_on_1_2_16([]() -> task<> {
    goro::wait_group work;
    co_await work.wait();
    for (int round = 0; round < test::scaled(300); ++round) {
      std::vector<int> finished(8);
      work.add(8);
      co_await test::in_parallel(16, [&](int i) -> task<> {
        if (i % 2 == 0) {
          finished[i / 2] = 1;
          work.done();
        } else {
          co_await work.wait();
          EXPECT_EQ(std::ranges::count(finished, 1), 8);
        }
      });
    }
  });
}

TEST_CASE("wait_group::go counts a goroutine until its arguments are gone, goexit or not") {
  test::run_on_1_2_16([]() -> task<> {
    std::atomic<int> live = 0;
    goro::wait_group work;
    for (int i = 0; i < 200; ++i) {
      work.go(
          [i](const test::tracked&) -> task<> {
            co_await goro::yield();
            if (i % 2 == 0) co_await goro::goexit();
          },
          test::tracked(live));
    }
    co_await work.wait();
    EXPECT_EQ(live, 0);
  });
}

TEST_CASE("a wait_group's wait outlasts a surrounding timeout, but not its own") {
  test::run_on_1([]() -> task<> {
    goro::wait_group work;
    work.add(1);
    EXPECT_EQ((co_await goro::timeout(1ms, work.wait())).error(), std::errc::timed_out);
    bool finished = false;
    goro::after_func(5ms, [&] {
      finished = true;
      work.done();
    });
    auto join = [&]() -> task<> { co_await work.wait(); };
    EXPECT(co_await goro::timeout(1ms, join()));
    EXPECT(finished);
  });
}

TEST_CASE("a wait_group refuses to go negative, and to be destroyed above zero") {
  goro::wait_group work;
  CHECK_THROWS_WITH(work.done(), Catch::Matchers::ContainsSubstring("negative"));
  const auto child = test::run_in_child([] { goro::wait_group().add(1); });
  CHECK(child.aborted());
  CHECK(child.printed("wait_group"));
}

TEST_CASE("a mutex admits one goroutine at a time, across awaits too") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int workers = 12, each = test::scaled(3'000);
    goro::mutex m;
    int total = 0;
    co_await test::in_parallel(workers, [&](int self) -> task<> {
      for (int i = 0; i < each; ++i) {
        if (self % 3 == 0) {
          co_await m.with_lock([&] { ++total; });
        } else if (auto tried = m.try_lock()) {
          ++total;
        } else {
          const auto guard = co_await m.lock();
          const int before = total;
          if (i % 16 == 0) co_await goro::yield();
          total = before + 1;
        }
      }
    });
    EXPECT_EQ(total, workers * each);
  });
}

TEST_CASE("only the guard that holds a mutex unlocks it, and only once") {
  test::run_on_1([]() -> task<> {
    goro::mutex m;
    auto first = co_await m.lock();
    auto second = std::move(first);
    EXPECT_THROWS(goro::panic, "unlock", first.unlock());  // NOLINT(bugprone-use-after-move)
    EXPECT_EQ(m.try_lock().error(), goro::errc::would_block);
    second.unlock();
    EXPECT_THROWS(goro::panic, "unlock", second.unlock());
    EXPECT(m.try_lock());
  });
}

TEST_CASE("with_lock gives its function's value, and unlocks if it throws") {
  test::run_on_1([]() -> task<> {
    goro::mutex m;
    EXPECT_EQ(co_await m.with_lock([&] { return m.try_lock() ? 0 : 7; }), 7);
    EXPECT_THROWS(std::range_error, "inside",
                  co_await m.with_lock([] { throw std::range_error("inside"); }));
    EXPECT(m.try_lock());
  });
}

TEST_CASE("a newcomer may barge past a mutex's waiter until that one has starved") {
  test::run_in_order([]() -> task<> {
    goro::mutex m;
    auto guard = co_await m.lock();
    goro::wait_group all;
    std::vector<int> order;
    co_await test::line_up(all, 3, [&](int i) -> task<> {
      const auto held = co_await m.lock();
      order.push_back(i);
    });
    co_await goro::sleep(2ms);
    guard.unlock();
    auto barged = m.try_lock();
    EXPECT(barged);
    co_await test::settle();  // The first waiter wakes, loses, and finds that it has starved.

    barged->unlock();
    EXPECT(!m.try_lock());
    guard = co_await m.lock();
    EXPECT(order == test::numbers(3));
    guard.unlock();
    co_await all.wait();
    EXPECT(m.try_lock());
  });
}

TEST_CASE("a goroutine that relocks a mutex at once does not shut others out") {
  test::run_on_1_2_16([]() -> task<> {
    goro::mutex m;
    int turns = 0;
    auto hog = goro::spawn([&]() -> task<> {
      for (bool over = false; !over;) {
        const auto guard = co_await m.lock();
        co_await goro::sleep(100us);
        over = turns == 10;
      }
    });
    for (int turn = 0; turn < 10; ++turn) {
      co_await goro::sleep(200us);
      co_await m.with_lock([&] { ++turns; });
    }
    co_await hog;
    EXPECT_EQ(turns, 10);
  });
}

TEST_CASE("unlock runs none of a long queue of waiters itself") {
  test::run_in_order([]() -> task<> {
    constexpr int count = test::scaled(100'000);
    goro::mutex m;
    goro::wait_group all;
    int queued = 0, served = 0;
    std::uintptr_t lowest = UINTPTR_MAX, highest = 0;
    auto note_stack = [&] {
      const auto at = std::bit_cast<std::uintptr_t>(__builtin_frame_address(0));
      lowest = std::min(lowest, at);
      highest = std::max(highest, at);
      ++served;
    };
    auto guard = co_await m.lock();
    for (int i = 0; i < count; ++i) {
      all.go([&]() -> task<> {
        ++queued;
        co_await m.with_lock(note_stack);
      });
    }
    co_await test::until([&] { return queued == count; });
    guard.unlock();
    EXPECT_EQ(served, 0);
    co_await all.wait();
    EXPECT_EQ(served, count);
    EXPECT(highest - lowest < 16'384);
  });
}

TEST_CASE("an rw_mutex admits many readers or one writer") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int each = test::scaled(1'500);
    goro::rw_mutex rw;
    int first = 0, second = 0;
    co_await test::in_parallel(12, [&](int self) -> task<> {
      for (int i = 0; i < each; ++i) {
        if (self < 3) {
          const auto guard = co_await rw.lock();
          ++first;
          if (i % 8 == 0) co_await goro::yield();
          ++second;
        } else {
          const auto guard = co_await rw.lock_shared();
          const int seen = first;
          if (i % 8 == 0) co_await goro::yield();
          EXPECT_EQ(second, seen);
        }
      }
    });
    EXPECT_EQ(second, 3 * each);
  });
}

TEST_CASE("a waiting writer blocks new readers, who all go before the next writer") {
  test::run_in_order([]() -> task<> {
    goro::rw_mutex rw;
    auto reading = co_await rw.lock_shared();
    EXPECT(rw.try_lock_shared());
    EXPECT(!rw.try_lock());
    goro::wait_group all;
    std::string order;
    co_await test::line_up(all, 4, [&](int i) -> task<> {
      if (i % 2 == 0) {
        const auto guard = co_await rw.lock();
        order += 'w';
      } else {
        const auto guard = co_await rw.lock_shared();
        order += 'r';
      }
    });
    EXPECT(order.empty());
    EXPECT(!rw.try_lock_shared());
    reading.unlock();
    EXPECT_THROWS(goro::panic, "unlock", reading.unlock());
    co_await all.wait();
    EXPECT_EQ(order, "wrrw");
  });
}

TEST_CASE("a waiter that gives up lets in those it was holding back") {
  test::run_in_order([]() -> task<> {
    goro::rw_mutex rw;
    goro::semaphore permits(2);
    const auto reading = co_await rw.lock_shared();
    co_await permits.acquire();
    const auto ctx = goro::context().with_cancel();
    goro::wait_group all;
    int admitted = 0;
    co_await test::line_up(all, 4, [&](int i) -> task<> {
      if (i == 0) EXPECT(!co_await goro::with(ctx, rw.lock()));
      if (i == 1) EXPECT(!co_await goro::with(ctx, permits.acquire(2)));
      if (i == 2) (void)co_await rw.lock_shared();
      if (i == 3) co_await permits.acquire(1);
      admitted += i >= 2;
    });
    EXPECT_EQ(admitted, 0);
    ctx.cancel();
    co_await all.wait();
    EXPECT_EQ(admitted, 2);
  });
}

TEST_CASE("notify_one wakes the longest waiter, notify_all the rest, and neither is remembered") {
  test::run_in_order([]() -> task<> {
    goro::mutex m;
    goro::cond changed;
    changed.notify_one();
    changed.notify_all();
    goro::wait_group all;
    std::vector<int> woken;
    co_await test::line_up(all, 5, [&](int i) -> task<> {
      auto guard = co_await m.lock();
      co_await changed.wait(guard);
      EXPECT(!m.try_lock());
      woken.push_back(i);
    });
    for (int count = 0; count < 3; ++count) {
      EXPECT(woken == test::numbers(count));
      changed.notify_one();
      co_await test::settle();
    }
    changed.notify_all();
    co_await all.wait();
    EXPECT_EQ(woken.size(), 5);
  });
}

TEST_CASE("a cond misses no notification between its unlock and its wait") {
  test::run_on_1_2_16([]() -> task<> {
    constexpr int players = 3, each = test::scaled(2'000);
    goro::mutex m;
    goro::cond changed;
    int turn = 0;
    co_await test::in_parallel(players, [&](int self) -> task<> {
      for (int i = 0; i < each; ++i) {
        auto guard = co_await m.lock();
        co_await changed.wait(guard, [&] { return turn % players == self; });
        ++turn;
        if (i % 2 == 0) guard.unlock();
        changed.notify_all();
      }
    });
    EXPECT_EQ(turn, players * each);
  });
}

TEST_CASE("a cancelled cond wait ends only once it has the mutex again") {
  test::run_in_order([]() -> task<> {
    goro::mutex m;
    goro::cond changed;
    const auto ctx = goro::context().with_cancel();
    bool ended = false;
    auto waiter = goro::spawn([&]() -> task<> {
      auto guard = co_await m.lock();
      EXPECT(!co_await goro::with(ctx, changed.wait(guard)));
      ended = true;
      guard.unlock();
      EXPECT_THROWS(goro::panic, "", co_await changed.wait(guard));
    });
    co_await test::settle();
    auto guard = co_await m.lock();
    ctx.cancel();
    co_await test::settle();
    EXPECT(!ended);
    guard.unlock();
    co_await waiter;
  });
}

TEST_CASE("once runs one function, and every caller waits for it to finish") {
  test::run_on_1_2_16([]() -> task<> {
    for (int round = 0; round < test::scaled(300); ++round) {
      goro::once once;
      int runs = 0;
      co_await test::in_parallel(8, [&](int) -> task<> {
        co_await once.call([&]() -> task<> {
          co_await goro::yield();
          ++runs;
        });
        EXPECT_EQ(runs, 1);
      });
    }
  });
}

TEST_CASE("a once whose function throws is done all the same") {
  test::run_on_1([]() -> task<> {
    goro::once once;
    EXPECT_THROWS(std::range_error, "first",
                  co_await once.call([] { throw std::range_error("first"); }));
    co_await once.call([] { EXPECT(false); });
  });
}

TEST_CASE("a semaphore never lends more permits than it has") {
  test::run_on_1_2_16([]() -> task<> {
    goro::semaphore permits(5);
    std::atomic<int> lent = 0;
    co_await test::in_parallel(10, [&](int self) -> task<> {
      for (int i = 0; i < test::scaled(1'000); ++i) {
        const int wanted = 1 + (self + i) % 5;
        const auto guard = co_await permits.hold(wanted);
        EXPECT((lent += wanted) <= 5);
        if (i % 4 == 0) co_await goro::yield();
        lent -= wanted;
      }
    });
    EXPECT(permits.try_acquire(5));
    EXPECT(!permits.try_acquire(1));
  });
}

TEST_CASE("a semaphore does not let small requests overtake a large one") {
  test::run_in_order([]() -> task<> {
    goro::semaphore permits(3);
    co_await permits.acquire(2);
    goro::wait_group all;
    std::vector<int> order;
    co_await test::line_up(all, 2, [&](int i) -> task<> {
      const auto guard = co_await permits.hold(i == 0 ? 3 : 1);
      order.push_back(i);
    });
    EXPECT(!permits.try_acquire());
    permits.release();
    co_await test::settle();
    EXPECT(order.empty());
    permits.release();
    co_await all.wait();
    EXPECT(order == test::numbers(2));
  });
}

TEST_CASE("a semaphore refuses impossible counts, and is unchanged by them") {
  test::run_on_1([]() -> task<> {
    goro::semaphore permits(2);
    EXPECT_THROWS(goro::panic, "more", co_await permits.acquire(3));
    EXPECT_THROWS(goro::panic, "more", permits.release());
    EXPECT_THROWS(goro::panic, "negative", co_await permits.acquire(-1));
    EXPECT_THROWS(goro::panic, "negative", permits.release(-1));
    EXPECT_THROWS(goro::panic, "negative", goro::semaphore(-1));
    EXPECT(permits.try_acquire(2));
    EXPECT(!permits.try_acquire());
  });
}

TEST_CASE("each primitive may be destroyed as soon as a wait on it returns") {
  test::run_on_1_2_16([]() -> task<> {
    co_await free_after<goro::wait_group>([](auto& work, int& published) -> task<> {
      work.go([&] { published = 1; });
      co_await work.wait();
    });
    co_await free_after<goro::mutex>([](auto& m, int& published) -> task<> {
      pass_on(co_await m.lock(), published);
      (void)co_await m.lock();
    });
    co_await free_after<goro::rw_mutex>([](auto& rw, int& published) -> task<> {
      pass_on(co_await rw.lock_shared(), published);
      pass_on(co_await rw.lock(), published);
      (void)co_await rw.lock_shared();
    });
    co_await free_after<goro::semaphore>(
        [](auto& permits, int& published) -> task<> {
          pass_on(co_await permits.hold(), published);
          co_await permits.acquire();
        },
        1);
    co_await free_after<goro::once>([](auto& once, int& published) -> task<> {
      std::atomic<bool> entered = false;
      goro::go([&]() -> task<> {
        co_await once.call([&] {
          entered = true;
          published = 1;
        });
      });
      while (!entered) co_await goro::yield();
      co_await once.call([] {});
    });
    goro::mutex m;
    co_await free_after<goro::cond>([&](auto& changed, int& published) -> task<> {
      auto guard = co_await m.lock();
      goro::go([&]() -> task<> {
        co_await m.with_lock([&] { published = 1; });
        changed.notify_all();
      });
      co_await changed.wait(guard);
    });
  });
}

TEMPLATE_TEST_CASE("a lock still wakes its waiters after a run that ended with one woken", "",
                   goro::mutex, goro::rw_mutex) {
  TestType lock;
  const auto contend = [&](bool abandon) -> goro::task<> {
    auto guard = co_await lock.lock();
    const auto waiter = goro::spawn([&]() -> goro::task<> { (void)co_await lock.lock(); });
    co_await goro::yield();
    guard.unlock();
    if (!abandon) EXPECT(co_await goro::timeout(10s, waiter));
  };
  test::run_on_1([&] { return contend(true); });
  test::run_on_1([&] { return contend(false); });
}

TEST_CASE("with_lock holds the lock across its function's waits") {
  test::run_on_1([]() -> goro::task<> {
    goro::mutex lock;
    const auto still_held = [&]() -> goro::task<bool> {
      co_await goro::yield();
      co_return !lock.try_lock();
    };
    EXPECT(co_await lock.with_lock(still_held));
    EXPECT(lock.try_lock());
  });
}
