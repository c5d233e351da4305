// Relacy runs each model on many interleavings, with the stale reads that the C++ memory model
// allows. `models NAME RUNS [FILE LINE]` exits with 0 if the model holds.
#include <goro/detail/sched/monitor.hpp>
#include <goro/detail/wait/counter.hpp>
#include <goro/sync/chan.hpp>
#include <goro/sync/mutex.hpp>

#include <iostream>
#include <map>
#include <sstream>

namespace {

using namespace goro::detail;

constexpr unsigned most_threads = 3;

/// Plain data, on which Relacy reports any race.
class datum {
 public:
  datum() { value_(model::info()) = 0; }
  int get(model::place at = model::place::current()) { return value_(model::info(at)); }
  void bump(model::place at = model::place::current()) { value_(model::info(at)) = get(at) + 1; }

 private:
  rl::var<int> value_;
};

void require(bool holds, model::place at = model::place::current()) {
  if (!holds) rl::ctx().fail_test("assertion", rl::test_result_user_assert_failed, model::info(at));
}

/// What is global in a real process. Thread 0 starts with a bias token.
struct process {
  process() {
    the_model_slots = &slots;
    model::time = 0;
    for (thread_state& thread : threads.emplace()) thread.bias = &claim_bias_slot();
    the_model_threads = threads->data();
    (*threads)[0].bias->renew(0, 0);
  }

  bias_slots slots;
  std::optional<std::array<thread_state, most_threads>> threads;
};

template <class Model, unsigned Threads>
struct suite : rl::test_suite<Model, Threads>, process {};

/// The bias is granted, revoked and granted again while three threads use the lock.
struct biased_lock : suite<biased_lock, 3> {
  void thread(unsigned) {
    for (int round = 0; round < 3; ++round) {
      this_thread().bias->renew(0, 0);
      const spin_guard guard(lock);
      entries.bump();
    }
  }
  void after() { require(entries.get() == 9); }

  spin_lock lock;
  datum entries;
};

struct job : goroutine {
  datum touches;
};

/// An owner pushes, overflows and pops from both ends a ring of four while two thieves steal. Each
/// goroutine is taken once, by a thread that sees what its producer wrote.
struct run_queues : suite<run_queues, 3> {
  static void take(goroutine* g) {
    if (g) static_cast<job*>(g)->touches.bump();
  }

  void thread(unsigned index) {
    run_queue& mine = queues.at(index);
    if (index == 0) {
      if (rl::rand(2) == 0) mine.settle_in(this_thread());
      for (job& each : jobs) {
        each.touches.bump();
        goroutine* const ousted = mine.put_next(each);
        while (ousted && !mine.push(*ousted)) {
          for (g_list half = mine.take_half(); !half.empty();) take(half.pop());
        }
        if (ousted) mine.note_newborn();
        if (&each == &jobs[2]) take(mine.pop());
        if (rl::rand(3) == 0) take(mine.pop_newborn());
      }
      take(mine.take_next());
    } else {
      take(mine.steal_from(queues[0]));
      take(queues[0].steal_next());
    }
    while (goroutine* const g = mine.pop()) take(g);
  }
  void after() {
    for (job& each : jobs) require(each.touches.get() == 2);
  }

  std::array<run_queue, 3> queues;
  std::array<job, 8> jobs;
};

/// A goroutine parks in two queues while a sender and a canceller race to wake it. One wins, and
/// the goroutine is made runnable once, after both its own writes and the winner's.
struct claiming : suite<claiming, 3> {
  claiming() {
    for (std::size_t index = 0; index < places.size(); ++index) {
      places.at(index).g = &g;
      queues.at(index).push_back(places.at(index));
    }
  }

  void thread(unsigned index) {
    bool readies = false;
    if (index == 2) {
      frame_writes.bump();
      readies = !finish_parking(g);
    } else if (g_list woken; queues.at(index).wake_one(outcome::done, woken)) {
      value.bump();
      readies = finish_waking(g);
    }
    if (!readies) return;
    require(frame_writes.get() == 1 && value.get() == 1);
    runs.bump();
  }
  void after() { require(runs.get() == 1); }

  goroutine g;
  std::array<waiter, 2> places;
  std::array<wait_queue, 2> queues;
  datum frame_writes, value, runs;
};

/// A place for a model's thread to sleep. A lost wake-up shows as a deadlock.
class bed {
 public:
  bed() { rings_.init(false, 0, INT_MAX, model::info()); }
  bed(const bed&) = delete;
  bed& operator=(const bed&) = delete;
  ~bed() { rings_.deinit(model::info()); }

  void sleep() { rings_.wait(false, false, model::info()); }
  void wake() {
    unsigned before = 0;
    rings_.post(1, before, model::info());
  }

 private:
  rl::semaphore<bed> rings_;
};

/// Waits for an operation as a plain thread does.
template <class Op>
decltype(auto) wait_for(Op op) {
  struct sleeper : stand_in, bed {
    sleeper() : stand_in([](goroutine& g, phase) noexcept { static_cast<sleeper&>(g).wake(); }) {}
  } self;
  for (bool over = false; !over;) {
    {
      waking woken;
      const operation_guard guard(op.lock());
      over = took_effect(op, woken);
      if (!over) enlist(op, self, true);
    }
    if (!over) self.sleep();
    over = op.outcome == outcome::done;
  }
  return op.result();
}

struct mutex_users : suite<mutex_users, 3> {
  void thread(unsigned) {
    for (int round = 0; round < 2; ++round) {
      const auto guard = wait_for(lock.lock());
      entries.bump();
      model::time += millisecond / 2;  // So that some runs reach starvation mode.
    }
  }
  void after() { require(entries.get() == 6); }

  goro::mutex lock;
  datum entries;
};

/// The waiter sees the work of both, whether or not it had to sleep.
struct joining : suite<joining, 3> {
  void thread(unsigned index) {
    if (index == 2) {
      wait_for(counter::wait(pending));
      require(work[0].get() == 1 && work[1].get() == 1);
    } else {
      work.at(index).bump();
      pending.add(-1);
    }
  }

  counter pending{2};
  std::array<datum, 2> work;
};

class model_reactor final : public reactor {
 public:
  [[nodiscard]] bool serves_files() const noexcept override { return false; }
  mutable bed sleeper;

 private:
  void sleep(nanos timeout, g_list&) noexcept override {
    if (timeout == never) return sleeper.sleep();
    model::time += timeout;
    model::yield();
  }
  void exchange(g_list&) noexcept override {}
  void cancel_everything(g_list&) noexcept override {}
  [[nodiscard]] bool has_completions() const noexcept override { return false; }
};

/// One P hands a goroutine over and never looks up again. The other is on its way to sleep, and
/// must end by stealing it.
struct sleeping : suite<sleeping, 2> {
  sleeping() {
    for (std::size_t index = 0; index < 2; ++index) {
      host.table.at(index).reset(&processors.at(index));
      host.idle.count_awake();
      threads->at(index).sched = &host;
      threads->at(index).proc = host.table.at(index).get();
    }
    host.created.store(2);
  }
  ~sleeping() {
    for (auto& p : host.table) std::ignore = p.release();
  }

  void thread(unsigned index) {
    thread_state& me = this_thread();
    if (index == 0) {
      // Half the time, aim for the moment at which the other gives up watching.
      if (rl::rand(2) == 0) {
        while (!host.table[1]->asleep) model::yield();
      }
      for (unsigned delay = rl::rand(40); delay > 0; --delay) model::yield();
      return push_next(me, *me.proc, g);
    }
    searcher idle(host, me);
    for (g_list woken; !idle.search(*me.proc, [] { return false; });) idle.sleep(*me.proc, woken);
  }

  // Not on the heap, where Relacy does not track over-aligned types.
  std::array<processor, 2> processors{processor(0, owned<reactor>(new model_reactor)),
                                      processor(1, owned<reactor>(new model_reactor))};
  scheduler host{goro::options{}};
  goroutine g;
};

/// The monitor seizes a P while its M goes in and out of the runtime. They never both use it.
struct hand_off : suite<hand_off, 2> {
  hand_off() {
    m.state = threads->data();
    m.state->proc = &p;
    m.state->lease.store(lease_state::held);
  }

  void thread(unsigned index) {
    for (int round = 0; round < 3; ++round) {
      if (index == 0) {
        const runtime_section section;
        if (this_thread().usable_processor()) uses.bump();
      } else {
        nudge(m);
        if (seize(m)) uses.bump();
      }
    }
  }

  processor p{0, {}};
  machine m;
  datum uses;
};

template <class Model>
bool holds(rl::iteration_t iterations) {
  std::ostringstream progress;
  rl::test_params parameters;
  parameters.iteration_count = iterations;
  parameters.execution_depth_limit = 20'000;
  parameters.progress_stream = &progress;
  return rl::simulate<Model>(parameters);
}

}  // namespace

void model::notify(const void* reactor) {
  static_cast<const model_reactor*>(static_cast<const goro::detail::reactor*>(reactor))
      ->sleeper.wake();
}

int main(int argc, char** argv) {
  const std::map<std::string_view, bool (*)(rl::iteration_t)> models{
      {"biased_lock", holds<biased_lock>}, {"run_queues", holds<run_queues>},
      {"claiming", holds<claiming>},       {"mutex_users", holds<mutex_users>},
      {"joining", holds<joining>},         {"sleeping", holds<sleeping>},
      {"hand_off", holds<hand_off>}};
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 4) {
    model::weakened_file = args[2];
    model::weakened_line = static_cast<unsigned>(std::stoul(args[3]));
  }
  return models.at(args.at(0))(std::stoull(args.at(1))) ? 0 : 1;
}
