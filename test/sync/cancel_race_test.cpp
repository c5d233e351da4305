// Every kind of wait, as an entry in the race that contest.hpp runs.
#include "../io/contestants.hpp"

#include <array>
#include <set>

using namespace std::chrono_literals;
using goro::task;
using test::kind;
using test::race;
using test::waiters;

// Named, since GCC warns of a frame in contest.hpp that holds a type from an unnamed namespace.
namespace kinds {

using box = std::unique_ptr<int>;

template <int Capacity>
struct receiving : kind {
  auto wait(int) {
    return c.recv().then([this](std::optional<box> value) {
      ++effects;
      if (value) balance -= **value;
    });
  }
  task<> supply() {
    const int number = 1 << supplies++;
    box value = std::make_unique<int>(number);
    co_await c.send(std::move(value));
    balance += number;
  }
  void close() const { c.close(); }
  task<> audit(int succeeded) {
    while (auto left = c.try_recv()) balance -= **left;
    EXPECT_EQ(balance, 0);
    return kind::audit(succeeded);
  }

  goro::chan<box> c{Capacity};
  std::atomic<int> balance = 0;
};

template <int Capacity>
struct sending : kind {
  sending() {
    for (int i = 0; i < waiters; ++i) values.at(i) = std::make_unique<int>(i);
    while (c.try_send(box())) {}
  }
  auto wait(int waiter) { return c.send(std::move(values.at(waiter))); }
  task<> supply() {
    if (auto value = co_await c.recv()) note(*value);
  }
  void close() const { c.close(); }
  void note(const box& value) {
    if (value) somewhere.mark(*value);
  }
  task<> audit(int succeeded) {
    while (auto left = c.try_recv()) note(*left);
    for (const box& kept : values) note(kept);
    EXPECT_EQ(somewhere.lost_or_doubled(), 0);
    EXPECT_EQ(std::ranges::count(values, box()), succeeded);
    co_return;
  }

  goro::chan<box> c{Capacity};
  std::array<box, waiters> values;
  test::ledger somewhere{waiters};
};

template <class Kind>
struct selecting : Kind {
  auto wait(int waiter) { return goro::select(idle.recv(), Kind::wait(waiter), goro::sleep(1h)); }
  goro::chan<int> idle;
};

struct sleeping : kind {
  auto wait(int waiter) {
    const auto due = goro::clock::now() + waiter * 40us;
    return goro::sleep_until(due).then([this, due] { effects += goro::clock::now() >= due; });
  }
};

struct timing : kind {
  auto wait(int) const { return t.wait(); }
  task<> supply() {
    ++supplies;
    t.reset(20us);
    co_return;
  }
  task<> audit(int succeeded) const {
    EXPECT_EQ(succeeded + (t.stop() ? 1 : 0), supplies);
    co_return;
  }

  goro::timer t{1h};
};

struct ticking : kind {
  auto wait(int) {
    return k.tick().then([this](goro::clock::time_point tick) {
      const std::lock_guard lock(mutex);
      effects += ticks.insert(tick).second;
    });
  }

  goro::ticker k{50us};
  std::mutex mutex;
  std::set<goro::clock::time_point> ticks;
};

struct watching_a_context : kind {
  auto wait(int) {
    return watched.done().then([this] { effects += watched.err() ? 1 : 0; });
  }
  task<> supply() const {
    watched.cancel();
    co_return;
  }

  goro::cancel_context watched = goro::context().with_cancel();
};

struct joining_a_group : kind {
  joining_a_group() { work.add(1); }
  auto wait(int) { return goro::select(work.wait().then(count_effect())); }
  task<> supply() {
    if (is_first_supply()) work.done();
    co_return;
  }

  goro::wait_group work;
};

struct joining_a_handle : kind {
  auto wait(int) const { return handle; }
  void ended(int, const auto& outcome) { effects += outcome && finished; }
  task<> supply() {
    if (is_first_supply()) gate.close();
    co_return;
  }

  goro::chan<> gate;
  bool finished = false;
  goro::join_handle<> handle = goro::spawn([this]() -> task<> {
    (void)co_await gate.recv();
    finished = true;
  });
};

template <class Mutex>
struct locking : kind {
  auto wait(int) { return m.with_lock(count_effect()); }
  task<> supply() {
    if (is_first_supply()) held.unlock();
    co_return;
  }
  task<> audit(int succeeded) {
    EXPECT(m.try_lock());
    return kind::audit(succeeded);
  }

  Mutex m;
  typename Mutex::guard held = m.try_lock().value();
};

/// A reader is held throughout, so only the writers' giving up lets the patient reader in.
struct reading_behind_writers : kind {
  task<> wait(int waiter) {
    if (waiter == 0) {  // NOLINT(bugprone-branch-clone): it does not look inside co_await
      co_await rw.with_lock_shared(count_effect());
    } else {
      co_await rw.with_lock(count_effect());
    }
  }
  task<> audit(int succeeded) {
    EXPECT_EQ(succeeded, 1);
    held.unlock();
    EXPECT(rw.try_lock());
    return kind::audit(succeeded);
  }

  goro::rw_mutex rw;
  goro::rw_mutex::shared_guard held = rw.try_lock_shared().value();
};

struct acquiring : kind {
  acquiring() { EXPECT(permits.try_acquire(2)); }
  auto wait(int) { return permits.acquire(2); }
  task<> supply() {
    permits.release(1);
    permits.release(1);
    co_return;
  }
  task<> audit(int) {
    EXPECT(!permits.try_acquire(2));  // The patient waiter has two of the three.
    permits.release(2);
    EXPECT(permits.try_acquire(3));
    co_return;
  }

  goro::semaphore permits{3};
};

struct awaiting_a_cond : kind {
  task<> wait(int) {
    auto guard = co_await m.lock();
    co_await changed.wait(guard, [this] { return supplies > effects; });
    ++effects;
  }
  task<> supply() {
    co_await m.with_lock([this] { ++supplies; });
    changed.notify_one();
  }

  goro::mutex m;
  goro::cond changed;
};

struct calling_once : kind {
  task<> wait(int) {
    co_await once.call([this]() -> task<> {
      (void)co_await gate.recv();
      ++runs;
    });
    effects += runs;
  }
  task<> supply() {
    if (is_first_supply()) gate.close();
    co_return;
  }

  goro::once once;
  goro::chan<> gate;
  int runs = 0;
};

/// Each waiter has a promise of its own, and one that gives up must leave its value there.
struct awaiting_a_promise : kind {
  auto wait(int waiter) const { return promises.at(waiter).wait(); }
  void ended(int waiter, const goro::result<box>& outcome) {
    if (outcome) arrived.mark(**outcome);
    left.at(waiter) = !outcome;
  }
  task<> supply() {
    if (is_first_supply()) fulfil();
    co_return;
  }
  void fulfil() {
    for (int i = 0; i < waiters; ++i) {
      promises.at(i).set_value(std::make_unique<int>(i));
    }
  }
  void close() {
    for (int i = 0; i < waiters; ++i) {
      if (promises.at(i).set_error(goro::errc::closed)) arrived.mark(i);
    }
  }
  task<> audit(int) {
    for (int i = 0; i < waiters; ++i) {
      if (left.at(i)) ended(i, co_await promises.at(i));
    }
    EXPECT_EQ(arrived.lost_or_doubled(), 0);
  }

  std::array<goro::promise<box>, waiters> promises;
  std::array<bool, waiters> left{};
  test::ledger arrived{waiters};
};

}  // namespace kinds

TEST_CASE("no wait loses a value, byte or permit to cancel, deadline or close") {
  using namespace kinds;
  race<receiving<0>>("unbuffered receive");
  race<receiving<2>>("buffered receive");
  race<sending<0>>("unbuffered send");
  race<sending<1>>("buffered send");
  race<selecting<receiving<0>>>("receive in a select");
  race<selecting<sending<1>>>("send in a select");
  race<sleeping>("sleep");
  race<timing>("timer");
  race<ticking>("ticker");
  race<watching_a_context>("context");
  race<joining_a_group>("wait_group");
  race<joining_a_handle>("join_handle");
  race<locking<goro::mutex>>("mutex");
  race<locking<goro::rw_mutex>>("rw_mutex, to write");
  race<reading_behind_writers>("rw_mutex, to read");
  race<acquiring>("semaphore");
  race<awaiting_a_cond>("cond");
  race<calling_once>("once");
  race<awaiting_a_promise>("promise");
}

TEST_CASE("no I/O loses a byte, datagram, client or signal to cancel, deadline or close") {
  using namespace io_kinds;
  race<accepting>("accept");
  race<dialing>("dial");
  race<resolving>("resolve");
  race<awaiting_a_signal>("signal");
  race<reading<tcp_link>>("TCP read");
  race<writing<tcp_link>>("TCP write");
  race<polling<tcp_link>>("TCP readable");
  race<reading<unix_link>>("Unix read");
  race<writing<unix_link>>("Unix write");
  race<reading<udp_link>>("UDP receive");
  race<sending_datagrams>("UDP send");
  race<reading<pipe_link>>("pipe read");
  race<writing<pipe_link>>("pipe write");
  race<awaiting_room>("pipe writable");
  race<polling_a_foreign_pipe>("another library's descriptor");
  race<reading<fifo_link>>("FIFO read");
  race<writing<fifo_link>>("FIFO write");
  race<reading_a_file>("file read");
  race<writing_a_file>("file write");
  race<reading<memory_link>>("memory_stream read");
  race<writing<memory_link>>("memory_stream write");
  race<polling<memory_link>>("memory_stream readable");
}
