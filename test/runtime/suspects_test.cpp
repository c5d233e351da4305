// What a dump says of lock cycles and likely leaks.
#include "runtime/dumps.hpp"

namespace {

using namespace std::chrono_literals;
using test::contains;
using test::dump_when_waiting;
using test::occurrences;

goro::task<> receive(goro::recv_chan<int> in) { co_await in.recv(); }

template <class First, class Second>
goro::task<> lock_both(First first, Second second, goro::wait_group* all_hold_one) {
  const auto held = co_await first;
  all_hold_one->done();
  co_await all_hold_one->wait();
  const auto never = co_await second;
}

TEST_CASE("a dump names lock cycles while the rest of the program runs") {
  test::run_on_1_2_16([]() -> goro::task<> {
    goro::mutex a, b, c;
    goro::rw_mutex table;
    goro::wait_group crossed, twice, reader;
    crossed.add(2);
    twice.add();
    reader.add(2);
    const auto on_mutexes = lock_both<goro::mutex::lock_case, goro::mutex::lock_case>;
    goro::go(on_mutexes, a.lock(), b.lock(), &crossed);
    goro::go(on_mutexes, b.lock(), a.lock(), &crossed);
    goro::go(on_mutexes, c.lock(), c.lock(), &twice);
    goro::go([&] { return lock_both(table.lock_shared(), table.lock_shared(), &reader); });
    co_await dump_when_waiting(4);
    goro::go([&]() -> goro::task<> { const auto never = co_await table.lock(); });
    co_await dump_when_waiting(5);
    reader.done();
    co_await test::until([] { return occurrences(goro::dump(), "in a lock cycle") == 4; });

    const std::string text = goro::dump();
    EXPECT_EQ(occurrences(text, "\nlock cycle:\n"), 3);
    EXPECT_EQ(occurrences(text, "locked by itself"), 2);
    EXPECT_IN(text, fmt::format("waits for a mutex at {}, locked by 0x", fmt::ptr(&a)));
    EXPECT_IN(text, fmt::format("waits for a read lock at {}, locked by itself", fmt::ptr(&table)));
  });
}

/// What the dump says once the goroutines that `start` leaves behind all wait.
template <class Start>
std::string dump_after(std::size_t waiting, Start start) {
  return test::run_on_1([=]() -> goro::task<std::string> {
    [[maybe_unused]] const auto kept = start();
    co_return co_await dump_when_waiting(waiting);
  });
}

TEST_CASE("a wait on a channel that nobody else holds is a likely leak") {
  const std::string unheld = "likely leak: nobody else holds the channel";
  const auto leaks = [&](std::size_t waiting, auto start) {
    return occurrences(dump_after(waiting, start), unheld);
  };
  const auto select_on = [](goro::chan<int> a, goro::chan<int> b) -> goro::task<> {
    co_await goro::select(a.recv(), b.send(1));
  };

  CHECK(1 == leaks(3, [] {
          const goro::chan<int> out;
          const auto send = [out]() -> goro::task<> { co_await out.send(1); };
          goro::go(send);
          goro::go(send);
          goro::go(send);
          return 0;
        }));
  CHECK(1 == leaks(1, [] {
          goro::go([in = goro::chan<int>()] { return receive(in); });
          return 0;
        }));
  CHECK(1 == leaks(1, [&] {
          goro::go(select_on, goro::chan<int>(), goro::chan<int>());
          return 0;
        }));
  CHECK(contains(dump_after(1,
                            [] {
                              goro::go(receive, nullptr);
                              return 0;
                            }),
                 "likely leak: the channel is nil"));
}

/// Leaves `Count` dead handles in a block that goroutines of that size are then made in.
template <std::size_t Count>
void litter(const goro::chan<int>& in) {
  std::array<goro::chan<int>, Count> copies;
  copies.fill(in);
  goro::go([copies] {});
}

TEST_CASE("handles that ended with a record's last owner make up no leak") {
  test::run_on_1([]() -> goro::task<> {
    const auto wait = [](goro::chan<int> in) -> goro::task<std::array<long, 2>> {
      co_await in.recv();
      co_return {};  // Until then, the room for this is untouched.
    };
    for (std::size_t held = 0; held < 8; ++held) {
      const goro::chan<int> in;
      const std::vector others(held, in);
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        (litter<2 * I + 2>(in), ...);
      }(std::make_index_sequence<20>());
      co_await test::until([] { return goro::num_goroutines() == 1; });
      goro::go([&]() -> goro::task<> {
        (void)co_await goro::scope([&](goro::group& children) { children.go(wait, in); });
      });
      const std::string text = co_await dump_when_waiting(2);
      EXPECT(!contains(text, "likely leak"));
      in.close();
      co_await test::until([] { return goro::num_goroutines() == 1; });
    }
  });
}

goro::task<> send_late(const goro::chan<int>& out) {
  co_await goro::sleep(1h);
  co_await out.send(1);
}

goro::task<> lend_a_channel() {
  const goro::chan<int> answer;
  goro::go(send_late, std::cref(answer));
  co_await answer.recv();
}

goro::task<> receive_borrowed(const goro::chan<int>* in) { co_await in->recv(); }

goro::task<> receive_in_time(goro::chan<int> in) { (void)co_await goro::timeout(1h, in.recv()); }

TEST_CASE("a wait that a holder, a borrower or a deadline can end is no leak") {
  const std::string text = dump_after(5, [] {
    auto kept = std::make_unique<std::array<goro::chan<int>, 2>>();
    goro::go(receive, kept->front());
    goro::go(receive_borrowed, &kept->back());
    goro::go(lend_a_channel);
    goro::go(receive_in_time, goro::chan<int>());
    return kept;
  });
  CHECK(occurrences(text, "for a receive") == 4);
  CHECK(!contains(text, "likely leak"));
}

TEST_CASE("a dump does not read a channel that was destroyed under its waiter") {
  test::run_on_1([]() -> goro::task<> {
    {
      const goro::chan<int> in;
      goro::go(receive_borrowed, &in);
      co_await goro::yield();
    }
    EXPECT_IN(goro::dump(), "likely leak: what it waits for has been destroyed");
  });
}

}  // namespace
