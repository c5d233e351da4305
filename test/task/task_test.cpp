#include "sched/process.hpp"
#include "support.hpp"

#include <memory>
#include <set>

using namespace std::chrono_literals;

namespace {

const std::string long_text(100, 'x');  // Too long to be kept inside a std::string.

goro::task<int> identity(int n) { co_return n; }

goro::task<> everyone_else_ends() {
  return test::until([] { return goro::num_goroutines() == 1; });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the lambda writes through it
goro::task<int> depth_of(int levels, int* unwound = nullptr) {
  if (levels == 0 && unwound) throw std::runtime_error("bottom");
  if (levels == 0) co_return 0;
  const goro::defer count{[unwound] {
    if (unwound) ++*unwound;
  }};
  co_return 1 + co_await depth_of(levels - 1, unwound);
}

goro::task<long> resident_at_depth(int levels) {
  if (levels == 0) co_return test::process::resident_bytes();
  co_return co_await resident_at_depth(levels - 1);
}

goro::task<> exit_at_depth(int levels, int& unwound) {
  const goro::defer count{[&] { EXPECT_EQ(unwound++, levels); }};
  if (levels > 0) co_await exit_at_depth(levels - 1, unwound);
  if (levels == 0) co_await goro::goexit();
  EXPECT(false && "reached");
}

std::uintptr_t address_of(const volatile void* object) {
  const volatile auto address = reinterpret_cast<std::uintptr_t>(object);  // Not to be assumed.
  return address;
}

[[gnu::noinline]] std::uintptr_t native_stack_position() {
  return address_of(__builtin_frame_address(0));
}

template <std::size_t Alignment>
struct alignas(Alignment) aligned_to {};

template <std::size_t Alignment, std::size_t Padding>
goro::task<> check_alignment(int levels) {
  const aligned_to<Alignment> aligned;
  std::array<volatile char, Padding> padding{};
  co_await goro::yield();
  if (levels > 0) co_await check_alignment<Alignment, Padding>(levels - 1);
  EXPECT_EQ(address_of(&aligned) % Alignment, padding[0]);
}

// GCC 12.2 lays these frames out wrongly: each awaits in a condition and has no local variable.
goro::task<> awaits_in_if(int& steps) {
  if (co_await identity(1)) ++steps;
}
goro::task<int> awaits_in_while(goro::chan<int> values, int& steps) {
  while (co_await values.recv()) ++steps;
  co_return steps;
}
goro::task<> exits_after_switch(std::shared_ptr<int> steps) {
  switch (co_await identity(2)) {
    case 2: ++*steps; break;
    default: break;
  }
  co_await goro::goexit();
}

struct account {
  int balance = 0;
  goro::task<> deposit(int amount) {
    co_await goro::yield();
    balance += amount;
  }
  void withdraw(int amount) { balance -= amount; }
};

}  // namespace

TEST_CASE("a task starts only when awaited, and an unawaited one frees its arguments") {
  test::run_on_1([]() -> goro::task<> {
    const auto count = std::make_shared<int>(0);
    const auto increment = [](std::shared_ptr<int> n) -> goro::task<int> { co_return ++*n; };
    {
      auto first = increment(count);
      const auto dropped = increment(count);
      EXPECT_EQ(*count, 0);
      EXPECT_EQ(co_await std::move(first), 1);
    }
    EXPECT_EQ(*count, 1);
    EXPECT_EQ(count.use_count(), 1);
  });
}

TEST_CASE("a task gives its caller a move-only value, or its exception") {
  test::run_on_1([]() -> goro::task<> {
    const auto make = [](int n) -> goro::task<std::unique_ptr<int>> {
      co_await goro::yield();
      if (n < 0) throw std::domain_error("negative");
      co_return std::make_unique<int>(n);
    };
    EXPECT_THROWS(std::domain_error, "negative", co_await make(-1));
    const auto made = co_await make(4);
    EXPECT_EQ(*made, 4);
  });
}

TEST_CASE("awaiting a task twice is a panic") {
  test::run_on_1([]() -> goro::task<> {
    auto once = identity(1);
    EXPECT_EQ(co_await std::move(once), 1);
    // NOLINTNEXTLINE(bugprone-use-after-move): the mistake under test
    EXPECT_THROWS(goro::panic, "await", co_await std::move(once));
  });
}

TEST_CASE("a goroutine owns its closure until it ends") {
  test::run_on_1_2_16([]() -> goro::task<> {
    auto text = std::make_shared<std::string>(long_text);
    const std::weak_ptr<std::string> watch = text;
    goro::go([owned = std::move(text), only = std::make_unique<int>(5)]() -> goro::task<> {
      co_await goro::sleep(1ms);
      EXPECT_EQ(*owned, long_text);
      EXPECT_EQ(*only, 5);
    });
    co_await everyone_else_ends();
    EXPECT(watch.expired());
  });
}

TEST_CASE("go copies its arguments, and keeps the temporaries that convert them") {
  test::run_on_1_2_16([]() -> goro::task<> {
    const auto greet = [](const std::string& name, const double& weight) -> goro::task<> {
      co_await goro::sleep(1ms);
      EXPECT_EQ(name, long_text);
      EXPECT_EQ(weight, 2.0);
    };
    std::string name = long_text;
    goro::go(greet, name, 2.0);
    name.assign(200, 'y');
    goro::go(greet, long_text.c_str(), 2);
    goro::go([](std::unique_ptr<int> only) { EXPECT_EQ(*only, 6); }, std::make_unique<int>(6));
    co_await everyone_else_ends();
  });
}

TEST_CASE("go calls member functions, and borrows through std::ref") {
  test::run_on_1([]() -> goro::task<> {
    const auto shared = std::make_shared<account>();
    goro::go(&account::deposit, shared, 100);
    goro::go(&account::deposit, shared.get(), 20);
    goro::go(&account::withdraw, std::ref(*shared), 3);
    goro::go([](account& mine) { return mine.deposit(4000); }, std::ref(*shared));
    co_await everyone_else_ends();
    EXPECT_EQ(shared->balance, 4117);
  });
}

TEST_CASE("go starts nothing if copying an argument throws") {
  struct fragile {
    fragile() = default;
    fragile(const fragile&) { throw std::runtime_error("no copies"); }
  };
  test::run_on_1([]() -> goro::task<> {
    const fragile original;
    EXPECT_THROWS(std::runtime_error, "no copies", goro::go([](const fragile&) {}, original));
    EXPECT_EQ(goro::num_goroutines(), 1);
    co_return;
  });
}

TEST_CASE("go outside a runtime is a panic that names run") {
  const test::watchdog guard;
  EXPECT_THROWS(goro::panic, "run", goro::go([] {}));
}

TEST_CASE("calls that finish at once leave the native stack flat") {
  test::run_on_1([]() -> goro::task<> {
    const auto position = []() -> goro::task<std::uintptr_t> { co_return native_stack_position(); };
    std::set<std::uintptr_t> positions;  // A few for each thread that the goroutine runs on.
    for (int call = 0; call < test::scaled(1'000'000); ++call) {
      const std::uintptr_t here = co_await position();
      positions.insert(here);
    }
    EXPECT(positions.size() < 100);
  });
}

TEST_CASE("ten million nested calls return, and their memory goes back to the system") {
  test::run_on_1([]() -> goro::task<> {
    constexpr int levels = test::sanitized ? 100'000 : 10'000'000;
    const long before = test::process::resident_bytes();
    const long deepest = co_await resident_at_depth(levels);
    const long after = test::process::resident_bytes();
    EXPECT(deepest > 0);
    if constexpr (!test::sanitized) EXPECT(after - before < (deepest - before) / 20);
  });
}

TEST_CASE("an exception unwinds a deep stack, one frame at a time") {
  test::run_on_1([]() -> goro::task<> {
    constexpr int levels = test::scaled(200'000);
    int unwound = 0;
    EXPECT_THROWS(std::runtime_error, "bottom", co_await depth_of(levels, &unwound));
    EXPECT_EQ(unwound, levels);
  });
}

TEST_CASE("endless recursion throws stack_overflow, and the goroutine can carry on") {
  test::run({.procs = 1, .max_stack = 1 << 20}, []() -> goro::task<> {
    for (int round = 0; round < 3; ++round) {
      EXPECT_THROWS(goro::stack_overflow, "max_stack", co_await depth_of(INT_MAX));
      EXPECT_EQ(co_await depth_of(1000), 1000);
    }
  });
}

TEST_CASE("over-aligned locals are aligned") {
  test::run_on_1([]() -> goro::task<> {
    co_await check_alignment<32, 1>(5);
    co_await check_alignment<32, 17>(5);
    co_await check_alignment<64, 1>(5);
    co_await check_alignment<64, 17>(2000);
    co_await check_alignment<64, 100>(5);
    co_await check_alignment<64, 5000>(5);
  });
}

TEST_CASE("a coroutine with no local variable can await in a condition") {
  test::run_on_1([]() -> goro::task<> {
    const auto steps = std::make_shared<int>(0);
    co_await awaits_in_if(*steps);
    const goro::chan<int> values;
    goro::go([values]() -> goro::task<> {
      co_await values.send(1);
      values.close();
    });
    EXPECT_EQ(co_await awaits_in_while(values, *steps), 2);

    goro::go(awaits_in_if, std::ref(*steps));
    goro::go(exits_after_switch, steps);
    (void)exits_after_switch(steps);
    co_await everyone_else_ends();
    EXPECT_EQ(*steps, 4);
    EXPECT_EQ(steps.use_count(), 1);
  });
}

TEST_CASE("after a move to another thread, the runtime uses that thread's state") {
  test::run({.procs = 4, .time_slice = 50us}, []() -> goro::task<> {
    static thread_local const goro::detail::thread_state* seen_here = nullptr;
    static const auto belongs_here = [](const goro::detail::thread_state* state)
                                         __attribute__((noinline)) {
                                           asm volatile("");
                                           if (!seen_here)
                                             seen_here = &goro::detail::the_thread_state;
                                           return state == seen_here;
                                         };
    goro::wait_group movers;
    for (int mover = 0; mover < 8; ++mover) {
      movers.go([]() -> goro::task<> {
        for (int moves = 0; moves < 10;) {
          const pid_t before = gettid();
          EXPECT(belongs_here(&goro::detail::this_thread()));
          std::this_thread::sleep_for(200us);  // Loses the P, and so the thread.
          co_await goro::yield();
          EXPECT(belongs_here(&goro::detail::this_thread()));
          if (gettid() != before) ++moves;
        }
      });
    }
    co_await movers.wait();
  });
}

TEST_CASE("goexit runs every frame's destructors, innermost first, and no catch stops it") {
  test::run_on_1_2_16([]() -> goro::task<> {
    constexpr int levels = test::scaled(300'000);
    int unwound = 0;
    goro::wait_group exiting;
    exiting.go([&]() -> goro::task<> {
      try {
        co_await exit_at_depth(levels, unwound);
      } catch (...) {
        EXPECT(false && "caught");
      }
      EXPECT(false && "reached");
    });
    co_await exiting.wait();
    EXPECT_EQ(unwound, levels + 1);
  });
}

TEST_CASE("a destructor that goexit runs may start and wake goroutines") {
  test::run_on_1_2_16([]() -> goro::task<> {
    const goro::chan<> done;
    goro::go([done]() -> goro::task<> {
      const goro::defer farewell{[&] { goro::go([done] { done.close(); }); }};
      co_await goro::goexit();
    });
    EXPECT(!co_await done.recv());
    co_await everyone_else_ends();
  });
}

TEST_CASE("a goroutine may have a huge or over-aligned function, and is counted like any other") {
  struct alignas(256) aligned {
    int value = 7;
  };
  test::run_on_1([]() -> goro::task<> {
    const goro::chan<> gate;
    goro::wait_group both;
    both.go([gate, huge = std::array<char, 100'000>{'x'}]() -> goro::task<> {
      co_await gate.recv();
      EXPECT_EQ(huge.front(), 'x');
    });
    const auto start_aligned = [&] {  // A coroutine's own locals cannot be over-aligned.
      both.go([gate, kept = aligned()]() -> goro::task<> {
        co_await gate.recv();
        const volatile auto address = reinterpret_cast<std::uintptr_t>(&kept);
        EXPECT_EQ(address % 256, 0);
        EXPECT_EQ(kept.value, 7);
      });
    };
    start_aligned();
    co_await test::until([] { return goro::stats().waiting == 2; });
    gate.close();
    co_await both.wait();
  });
}

TEST_CASE("a member function starts on an object, a pointer or a reference to one") {
  struct adder {
    [[nodiscard]] long add(long more) const { return base + more; }
    long base = 40;
  };
  test::run_on_1([]() -> goro::task<> {
    adder object;
    const std::array sums{goro::spawn(&adder::add, object, 2), goro::spawn(&adder::add, &object, 2),
                          goro::spawn(&adder::add, std::ref(object), 2)};
    for (const auto& sum : sums) EXPECT_EQ(co_await sum, 42);
  });
}

TEST_CASE("threads that come and go fill each other's slabs") {
  namespace pool = goro::detail::pool;
  std::array<void*, 100> kept{};
  for (void*& block : kept) std::thread([&] { block = pool::allocate(64); }).join();
  std::set<const pool::slab*> slabs;
  for (void* const block : kept) slabs.insert(&pool::slab::of(block));
  CHECK(slabs.size() <= 16);
  for (void* const block : kept) pool::deallocate(block, 64);
}
