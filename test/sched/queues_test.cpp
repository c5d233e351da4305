// The scheduler's data structures, without a runtime.
#include "support.hpp"

#include <cstring>
#include <random>
#include <set>

namespace {

using goro::detail::g_list;
using goro::detail::global_queue;
using goro::detail::goroutine;
using goro::detail::nanos;
using goro::detail::never;
using goro::detail::run_queue;
using goro::detail::timer_node;
using goro::detail::timer_queue;
namespace pool = goro::detail::pool;

/// Records to queue, and how often each has come out.
class ledger {
 public:
  explicit ledger(std::size_t count) : records_(count), taken_(count) {}

  goroutine& operator[](std::size_t index) { return records_[index]; }
  void note(const goroutine* g) {
    if (g) taken_[static_cast<std::size_t>(g - records_.data())].fetch_add(1, relaxed);
  }
  void note_chain(const goroutine* g) {
    for (; g; g = g->next) note(g);
  }
  [[nodiscard]] bool each_once() const {
    return std::ranges::all_of(taken_, [](const auto& count) { return count == 1; });
  }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;
  std::vector<goroutine> records_;
  std::vector<std::atomic<int>> taken_;
};

void fill(run_queue& queue, ledger& records, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) REQUIRE(queue.push(records[index]));
}

g_list batch_of(ledger& records, std::size_t first, std::size_t count) {
  g_list batch;
  for (std::size_t index = first; index < first + count; ++index) batch.push(records[index]);
  return batch;
}

struct logging_timer : timer_node {
  std::vector<nanos>* log = nullptr;

  logging_timer() {
    fire = [](timer_node& self, g_list&) noexcept {
      static_cast<logging_timer&>(self).log->push_back(self.when);
    };
  }
};

}  // namespace

TEST_CASE("a run queue is first in, first out, and gives up its older half when full") {
  ledger records(run_queue::capacity + 1);
  run_queue queue;
  CHECK(queue.pop() == nullptr);
  fill(queue, records, run_queue::capacity);
  CHECK(!queue.push(records[run_queue::capacity]));

  g_list half = queue.take_half();
  CHECK(half.size() == run_queue::capacity / 2);
  REQUIRE(queue.push(records[run_queue::capacity]));
  for (std::size_t index = 0; index <= run_queue::capacity; ++index) {
    REQUIRE((half.empty() ? queue.pop() : half.pop()) == &records[index]);
  }
  CHECK(queue.empty());
}

TEST_CASE("the newborn leave newest first, but only from behind a backlog and from the very end") {
  const std::uint32_t ahead = GENERATE(run_queue::backlog - 1, run_queue::backlog);
  const bool followed = GENERATE(false, true);
  ledger records(ahead + 3);
  run_queue queue;
  fill(queue, records, ahead);
  for (const std::size_t index : {ahead, ahead + 1}) {
    REQUIRE(queue.push(records[index]));
    queue.note_newborn();
  }
  if (followed) REQUIRE(queue.push(records[ahead + 2]));

  const goro::detail::runtime_section section;
  if (ahead == run_queue::backlog && !followed) {
    CHECK(queue.pop_newborn() == &records[ahead + 1]);
    CHECK(queue.pop_newborn() == &records[ahead]);
  } else {
    CHECK(queue.pop_newborn() == nullptr);
  }
  CHECK(!queue.has_newborn());
  CHECK(queue.pop() == &records[0]);
}

TEST_CASE("a thief takes the older half of a run queue, rounded up") {
  const std::uint32_t count = GENERATE(1U, 2U, 3U, 100U, 255U, 256U);
  ledger records(count);
  run_queue victim;
  run_queue thief;
  fill(victim, records, count);
  CHECK(thief.steal_from(victim) == &records[0]);
  CHECK(victim.size() == count / 2);
  for (std::size_t index = 1; index < count; ++index) {
    REQUIRE((thief.empty() ? victim.pop() : thief.pop()) == &records[index]);
  }
  CHECK(thief.steal_from(victim) == nullptr);
}

TEST_CASE("runnext holds the latest goroutine, and gives back the one before") {
  ledger records(2);
  run_queue queue;
  CHECK(queue.put_next(records[0]) == nullptr);
  CHECK(!queue.empty());
  CHECK(queue.put_next(records[1]) == &records[0]);
  CHECK(queue.take_next() == &records[1]);
  CHECK(queue.empty());
}

TEST_CASE("an owner and its thieves take each goroutine exactly once") {
  constexpr std::size_t count = test::scaled(300'000);
  ledger records(count);
  run_queue queue;
  const auto steal = [&](const std::stop_token& stop) {
    for (run_queue own; !stop.stop_requested();) {
      records.note(own.steal_from(queue));
      while (!own.empty()) records.note(own.pop());
      records.note(queue.steal_next());
    }
  };
  {
    const std::array thieves{std::jthread(steal), std::jthread(steal)};
    for (std::size_t index = 0; index < count; ++index) {
      goroutine* const ousted = queue.put_next(records[index]);
      while (ousted && !queue.push(*ousted)) records.note_chain(queue.take_half().front());
      if (index % 3 == 0) records.note(queue.pop());
      if (index % 7 == 0) records.note(queue.take_next());
    }
    while (const goroutine* const g = queue.pop()) records.note(g);
    records.note(queue.take_next());
  }
  CHECK(records.each_once());
}

TEST_CASE("the global queue keeps its order, in batches that a run queue has room for") {
  constexpr std::size_t count = 20'000;
  ledger records(count + global_queue::largest_batch);
  global_queue queue;
  std::minstd_rand random(1);
  std::size_t pushed = 0;
  std::size_t taken = 0;
  while (pushed < count || !queue.empty()) {
    if (pushed < count && random() % 2 == 0) {
      const std::size_t size = random() % 2 == 0 ? 1 : 1 + random() % global_queue::largest_batch;
      queue.push(batch_of(records, std::exchange(pushed, pushed + size), size));
      continue;
    }
    const bool whole = random() % 2 == 0;
    const std::size_t before = taken;
    for (goroutine* g = whole ? queue.take_batch() : queue.take_one(); g; g = g->next) {
      if (g != &records[taken++]) FAIL("out of order");
    }
    REQUIRE(taken - before <= (whole ? global_queue::largest_batch : 1));
  }
  CHECK(taken == pushed);
}

TEST_CASE("threads that share the global queue take each goroutine exactly once") {
  constexpr std::size_t each = test::scaled(60'000);
  ledger records(3 * each);
  global_queue queue;
  const auto work = [&](std::size_t first) {
    for (std::size_t index = 0; index < each; index += 3) {
      queue.push(batch_of(records, first + index, 3));
      records.note_chain(index % 5 == 0 ? queue.take_batch() : queue.take_one());
    }
  };
  std::array threads{std::thread(work, 0), std::thread(work, each), std::thread(work, 2 * each)};
  for (std::thread& thread : threads) thread.join();
  while (!queue.empty()) records.note_chain(queue.take_batch());
  CHECK(records.each_once());
}

TEST_CASE("the timer queue agrees with a sorted set through arming, disarming and expiry") {
  timer_queue queue;
  std::vector<logging_timer> timers(500);
  std::multiset<nanos> model;
  std::vector<nanos> fired;
  std::minstd_rand random(2);
  nanos time = 0;
  g_list woken;
  for (int step = 0; step < 30'000; ++step) {
    logging_timer& timer = timers[random() % timers.size()];
    const bool waiting = timer.queue != nullptr && timer.when > time;
    if (timer_queue::disarm(timer) != waiting) FAIL("disarm misreports at step " << step);
    if (waiting) model.erase(model.find(timer.when));
    if (random() % 4 != 0) {
      timer.log = &fired;
      queue.arm(timer, time + 1 + static_cast<nanos>(random() % 1000));
      model.insert(timer.when);
    }
    if (step % 50 == 0) {
      time += static_cast<nanos>(random() % 100);
      queue.expire(time, woken);
      REQUIRE(std::exchange(fired, {}) == std::vector(model.begin(), model.upper_bound(time)));
      model.erase(model.begin(), model.upper_bound(time));
    }
    if (queue.earliest() != (model.empty() ? never : *model.begin())) FAIL("at step " << step);
  }
}

TEST_CASE("a sleeper is chosen only while nobody searches, and the last looker keeps watch") {
  using duty = goro::detail::idle_set::duty;
  goro::detail::idle_set idle;
  std::array<goro::detail::sleeper, 3> procs;
  for (std::size_t index = 0; index < procs.size(); ++index) idle.count_awake();
  CHECK(idle.choose() == nullptr);

  CHECK(idle.enter(procs[0], false, true) == duty::watch);
  CHECK(idle.enter(procs[1], false, true) == duty::none);
  CHECK(!idle.read().needs_looker());
  CHECK(idle.choose() == &procs[1]);
  CHECK(idle.choose() == nullptr);

  CHECK(idle.leave(procs[1]));
  CHECK(idle.leave(procs[0]));
  CHECK(idle.enter(procs[0], true, false) == duty::none);
  CHECK(idle.enter(procs[1], true, false) == duty::last_look);
  CHECK(idle.enter(procs[2], false, true) == duty::none);
  CHECK(idle.read().awake() == 0);
}

TEST_CASE("pool blocks of every size are aligned and distinct, and may be freed on any thread") {
  std::vector<std::pair<unsigned char*, std::size_t>> blocks;
  const auto mark = [](std::size_t index) { return static_cast<unsigned char>(index); };
  std::thread([&] {
    for (std::size_t size = 1; size <= pool::largest_block + 64; ++size) {
      for (int copy = 0; copy < 4; ++copy) {
        void* const block = std::memset(pool::allocate(size), mark(blocks.size()), size);
        blocks.emplace_back(static_cast<unsigned char*>(block), size);
      }
    }
  }).join();
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const auto [block, size] = blocks[index];
    REQUIRE(reinterpret_cast<std::uintptr_t>(block) % (size % 64 == 0 ? 64 : 16) == 0);
    REQUIRE((block[0] == mark(index) && block[size - 1] == mark(index)));
    pool::deallocate(block, size);
  }
}
