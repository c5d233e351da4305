// Small programs, each with one concurrency bug, which `fixed` corrects. `blame` marks the await
// that the report must name.
#include "../support.hpp"

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using goro::chan;
using goro::task;

unsigned the_blamed_line = 0;

template <class Wait>
Wait&& blame(Wait&& wait, std::source_location where = std::source_location::current()) {
  the_blamed_line = where.line();
  return std::forward<Wait>(wait);
}

/// Stands for work, or a log line, during which others may run.
task<> work() { co_return; }

void ensure(bool holds) {
  if (!holds) throw std::runtime_error("an invariant is broken");
}

// Locks.

task<> helper_locks_again(bool fixed) {
  goro::mutex lock;
  const auto evict = [&]() -> task<> { const auto guard = co_await blame(lock.lock()); };
  auto guard = co_await lock.lock();
  if (fixed) guard.unlock();
  co_await evict();
}

task<> retry_keeps_the_lock(bool fixed) {
  goro::mutex lock;
  bool ready = false;
  const auto setter = goro::spawn([&] { ready = true; });
  for (goro::mutex::guard guard;;) {
    guard = co_await blame(lock.lock());
    if (ready) break;
    if (fixed) guard.unlock();
  }
  co_await setter;
}

task<> crossed_locks(bool fixed) {
  std::array<goro::mutex, 2> accounts;
  const auto transfer = [&](std::size_t from, std::size_t to) -> task<> {
    if (fixed && from > to) std::swap(from, to);
    const auto first = co_await accounts[from].lock();
    const auto second = co_await blame(accounts[to].lock());
  };
  co_await goro::all(transfer(0, 1), transfer(1, 0));
}

task<> five_philosophers(bool fixed) {
  std::array<goro::mutex, 5> forks;
  goro::semaphore seats(fixed ? 4 : 5);
  goro::wait_group table;
  for (std::size_t place = 0; place < forks.size(); ++place) {
    table.go([&, place]() -> task<> {
      const auto seat = co_await seats.hold();
      const auto left = co_await forks[place].lock();
      const auto right = co_await blame(forks[(place + 1) % forks.size()].lock());
    });
  }
  co_await table.wait();
}

task<> writer_between_two_reads(bool fixed) {
  goro::rw_mutex lock;
  const auto writer = goro::spawn([&]() -> task<> { const auto guard = co_await lock.lock(); });
  {
    auto outer = co_await lock.lock_shared();
    if (fixed) outer.unlock();
    const auto inner = co_await blame(lock.lock_shared());
  }
  co_await writer;
}

task<> reader_upgrades(bool fixed) {
  goro::rw_mutex lock;
  auto reading = co_await lock.lock_shared();
  if (fixed) reading.unlock();
  const auto writing = co_await blame(lock.lock());
}

task<> permits_taken_one_by_one(bool fixed) {
  goro::semaphore memory(2);
  const auto job = [&]() -> task<> {
    const auto first = co_await memory.hold(fixed ? 2 : 1);
    if (fixed) co_return;
    const auto second = co_await blame(memory.hold());
  };
  co_await goro::all(job(), job());
}

task<> permit_released_twice(bool fixed) {
  goro::semaphore slots(1);
  const auto slot = co_await blame(slots.hold());
  if (!fixed) slots.release();
}

task<> lock_dropped_between_read_and_write(bool fixed) {
  goro::mutex lock;
  int balance = 0;
  const auto deposit = [&]() -> task<> {
    const int seen = co_await lock.with_lock([&balance] { return balance; });
    const auto guard = co_await lock.lock();
    balance = (fixed ? balance : seen) + 1;
  };
  co_await blame(goro::all(deposit(), deposit()));
  ensure(balance == 2);
}

// Condition variables.

task<> signal_before_the_wait(bool fixed) {
  goro::mutex lock;
  goro::cond changed;
  bool ready = false;
  const auto setter = goro::spawn([&]() -> task<> {
    const auto guard = co_await lock.lock();
    ready = true;
    changed.notify_one();
  });
  auto guard = co_await lock.lock();
  if (!fixed || !ready) co_await blame(changed.wait(guard));
  co_await setter;
}

task<> condition_not_checked_again(bool fixed) {
  goro::mutex lock;
  goro::cond changed;
  int items = 0;
  const auto consume = [&]() -> task<> {
    auto guard = co_await lock.lock();
    while (items == 0) {
      co_await blame(changed.wait(guard));
      if (!fixed) break;
    }
    ensure(--items >= 0);
  };
  const auto produce = [&]() -> task<> {
    const auto guard = co_await lock.lock();
    ++items;
    changed.notify_one();
  };
  co_await goro::all(consume(), consume(), produce(), produce());
}

task<> one_notified_of_two(bool fixed) {
  goro::mutex lock;
  goro::cond changed;
  bool open = false;
  const auto pass = [&]() -> task<> {
    auto guard = co_await lock.lock();
    while (!open) co_await blame(changed.wait(guard));
  };
  const auto open_gate = [&]() -> task<> {
    const auto guard = co_await lock.lock();
    open = true;
    fixed ? changed.notify_all() : changed.notify_one();
  };
  co_await goro::all(pass(), pass(), open_gate());
}

// Channels with locks.

task<> send_under_the_receivers_lock(bool fixed) {
  goro::mutex lock;
  const chan<int> events;
  const auto publish = [&]() -> task<> {
    auto guard = co_await lock.lock();
    if (fixed) guard.unlock();
    co_await blame(events.send(1));
  };
  const auto subscribe = [&]() -> task<> {
    (co_await lock.lock()).unlock();
    co_await events.recv();
  };
  co_await goro::all(publish(), subscribe());
}

task<> stop_waits_under_the_workers_lock(bool fixed) {
  goro::mutex lock;
  const chan<> stopped;
  bool stopping = false;
  goro::go([&, stopped]() -> task<> {
    for (bool stop = false; !stop;)
      stop = co_await lock.with_lock([&stopping] { return stopping; });
    stopped.close();
  });
  auto guard = co_await lock.lock();
  stopping = true;
  if (fixed) guard.unlock();
  co_await blame(stopped.recv());
}

// Channels with contexts.

task<> reply_after_the_deadline(bool fixed) {
  const chan<int> reply(fixed ? 1 : 0);
  const goro::context limit = goro::context().with_timeout(1h);
  goro::go([reply]() -> task<> {
    co_await goro::sleep(1h);
    co_await blame(reply.send(42));
  });
  co_await goro::select(reply.recv(), limit.done());
}

task<> context_never_cancelled(bool fixed) {
  const auto session = goro::context().with_cancel();
  goro::go([session]() -> task<> { co_await blame(session.done()); });
  co_await work();
  if (fixed) session.cancel();
}

task<> producer_checks_only_before_sending(bool fixed) {
  const auto wanted = goro::context().with_cancel();
  const chan<int> numbers;
  goro::go([=]() -> task<> {
    for (int next = 0; !wanted.err(); ++next) {
      if (fixed) co_await goro::select(numbers.send(next), wanted.done());
      if (!fixed) co_await blame(numbers.send(next));
    }
  });
  co_await numbers.recv();
  wanted.cancel();
}

task<> loop_with_no_way_out(bool fixed) {
  const auto session = goro::context().with_cancel();
  goro::go([=]() -> task<> {
    const goro::ticker heartbeat(1s);
    for (;;) {
      if (!fixed) co_await blame(heartbeat.tick());
      if (!fixed) continue;
      const auto won = co_await goro::select(heartbeat.tick(), session.done());
      if (won.index() == 1) break;
    }
  });
  co_await goro::sleep(1min);
  session.cancel();
}

// Channels alone.

task<> only_the_first_answer_is_received(bool fixed) {
  const chan<int> answers(fixed ? 3 : 1);
  for (int replica = 0; replica < 3; ++replica) {
    goro::go([=]() -> task<> { co_await blame(answers.send(replica)); });
  }
  co_await answers.recv();
}

task<> consumer_never_told_of_the_end(bool fixed) {
  const chan<int> jobs;
  goro::go([jobs]() -> task<> {
    for (bool open = true; open;) open = (co_await blame(jobs.recv())).has_value();
  });
  co_await jobs.send(1);
  if (fixed) jobs.close();
}

task<> wake_up_dropped_by_try_send(bool fixed) {
  const chan<> wake_up(fixed ? 1 : 0);
  goro::go([wake_up] { (void)wake_up.try_send(); });
  co_await blame(wake_up.recv());
}

task<> closed_by_whoever_finds_it_open(bool fixed) {
  const chan<> quit;
  goro::mutex lock;
  const auto stop = [&]() -> task<> {
    goro::mutex::guard guard;
    if (fixed) guard = co_await lock.lock();
    const auto won = co_await blame(goro::select(quit.recv(), goro::otherwise));
    if (won.index() == 1) quit.close();
  };
  co_await goro::all(stop(), stop());
}

task<> closed_before_the_last_send(bool fixed) {
  const chan<int> results(2);
  goro::wait_group senders;
  for (int job = 0; job < 2; ++job) {
    senders.go([=]() -> task<> { co_await blame(results.send(job)); });
  }
  co_await results.recv();
  if (fixed) co_await senders.wait();
  results.close();
  co_await senders.wait();
}

// Wait groups.

task<> added_inside_the_goroutine(bool fixed) {
  const auto group = std::make_shared<goro::wait_group>();
  const chan<int> results(1);
  if (fixed) group->add();
  goro::go([=]() -> task<> {
    if (!fixed) group->add();
    co_await results.send(1);
    group->done();
  });
  co_await blame(group->wait());
  ensure(results.size() == 1);
}

task<> early_return_skips_done(bool fixed) {
  goro::wait_group group;
  const chan<> token(1);
  group.add(2);
  const auto job = [&]() -> task<> {
    if (!token.try_send()) {
      if (fixed) group.done();
      co_return;
    }
    co_await token.recv();
    group.done();
  };
  goro::go(job);
  goro::go(job);
  co_await blame(group.wait());
}

task<> wait_before_draining(bool fixed) {
  const chan<int> results(1);
  goro::wait_group group;
  for (int job = 0; job < 2; ++job) group.go([=]() -> task<> { co_await results.send(job); });
  if (!fixed) co_await blame(group.wait());
  for (int job = 0; job < 2; ++job) co_await results.recv();
  co_await group.wait();
}

task<> done_called_for_a_member(bool fixed) {
  goro::wait_group group;
  group.go([&]() -> task<> {
    co_await blame(work());
    if (!fixed) group.done();
  });
  co_await group.wait();
}

task<> group_left_on_a_timeout(bool fixed) {
  goro::wait_group group;
  group.go([]() -> task<> { co_await goro::sleep(1s); });
  co_await blame(goro::select(group.wait(), goro::sleep(1s)));
  if (fixed) co_await group.wait();
}

// Streams.

task<> one_read_taken_for_a_message(bool fixed) {
  const auto ends = goro::memory_stream_pair();
  (co_await ends.first.write("PING")).value();
  std::string message(4, ' ');
  if (fixed) (co_await ends.second.read_exact(message)).value();
  if (!fixed) (co_await blame(ends.second.read(message))).value();
  ensure(message == "PING");
}

task<> both_ends_write_first(bool fixed) {
  const auto ends = goro::memory_stream_pair(4);
  const auto greet = [](goro::memory_stream peer, bool listen_first) -> task<> {
    std::string heard(5, ' ');
    if (listen_first) (co_await peer.read_exact(heard)).value();
    (co_await blame(peer.write("HELLO"))).value();
    if (!listen_first) (co_await peer.read_exact(heard)).value();
  };
  co_await goro::all(greet(ends.first, false), greet(ends.second, fixed));
}

struct program {
  const char* name;
  task<> (*run)(bool fixed);
  const char* symptom;
};

#define PROGRAM(function, symptom) \
  program { #function, function, symptom }

constexpr const char *deadlock = "goro: deadlock", *leak = "goro: leak", *broken = "invariant";

constexpr std::array corpus{
    PROGRAM(helper_locks_again, deadlock),
    PROGRAM(retry_keeps_the_lock, deadlock),
    PROGRAM(crossed_locks, deadlock),
    PROGRAM(five_philosophers, deadlock),
    PROGRAM(writer_between_two_reads, deadlock),
    PROGRAM(reader_upgrades, deadlock),
    PROGRAM(permits_taken_one_by_one, deadlock),
    PROGRAM(permit_released_twice, "more semaphore permits"),
    PROGRAM(lock_dropped_between_read_and_write, broken),
    PROGRAM(signal_before_the_wait, deadlock),
    PROGRAM(condition_not_checked_again, broken),
    PROGRAM(one_notified_of_two, deadlock),
    PROGRAM(send_under_the_receivers_lock, deadlock),
    PROGRAM(stop_waits_under_the_workers_lock, deadlock),
    PROGRAM(reply_after_the_deadline, leak),
    PROGRAM(context_never_cancelled, leak),
    PROGRAM(producer_checks_only_before_sending, leak),
    PROGRAM(loop_with_no_way_out, leak),
    PROGRAM(only_the_first_answer_is_received, leak),
    PROGRAM(consumer_never_told_of_the_end, leak),
    PROGRAM(wake_up_dropped_by_try_send, deadlock),
    PROGRAM(closed_by_whoever_finds_it_open, "close of a closed channel"),
    PROGRAM(closed_before_the_last_send, "send on a closed channel"),
    PROGRAM(added_inside_the_goroutine, broken),
    PROGRAM(early_return_skips_done, deadlock),
    PROGRAM(wait_before_draining, deadlock),
    PROGRAM(done_called_for_a_member, "negative wait_group counter"),
    PROGRAM(group_left_on_a_timeout, "count above zero"),
    PROGRAM(one_read_taken_for_a_message, broken),
    PROGRAM(both_ends_write_first, deadlock),
};

TEST_CASE("explore finds each bug of the corpus within 1000 seeds, and names its line") {
  for (const program& each : corpus) {
    INFO(each.name);
    the_blamed_line = 0;
    try {
      goro::explore(1000, each.run, false);
      FAIL_CHECK("no seed failed");
    } catch (const goro::failed_seed& failure) {
      INFO("seed " << failure.seed());
      CHECK_THAT(failure.what(),
                 ContainsSubstring(each.symptom) &&
                     ContainsSubstring(fmt::format("corpus_test.cpp:{}", the_blamed_line)));
      CHECK_THROWS_WITH(goro::simulate(failure.seed(), each.run, false),
                        ContainsSubstring(each.symptom));
    }
  }
}

TEST_CASE("explore reports nothing on the corrected twins") {
  for (const program& each : corpus) {
    INFO(each.name);
    CHECK_NOTHROW(goro::explore(test::scaled(1000), each.run, true));
  }
}

}  // namespace
