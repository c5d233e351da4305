// A scheduler loop for tests: one P on the calling thread, whose every choice is drawn from a seed.
//
// It stands in for worker.hpp alone. Goroutines are run by the same `execute`, and wait, wake and
// time out through the same code. They get no budget, so each comes back here before every await,
// and the loop then empties the P's queues into a lottery and draws from that. The clock stands
// still until nothing is runnable, and then jumps to the next timer.
#pragma once

#include <goro/runtime/engine.hpp>
#include <goro/task/start.hpp>
#include <goro/testing/lottery.hpp>

namespace goro {

/// Goroutines outlived the function that was simulated. `what()` lists them.
class GORO_SHARED leak : public panic {
 public:
  using panic::panic;
};

/// How a simulation is set up: `goro::simulate({.seed = 7, .max_steps = 1000}, fn)`.
struct simulation {
  std::uint64_t seed = 0;

  /// What stops a program that never would. An await takes one or two steps.
  std::uint64_t max_steps = 20'000'000;
};

namespace detail {

/// Takes requests and never carries them out.
class idle_reactor final : public reactor {
 public:
  [[nodiscard]] bool serves_files() const noexcept override { return true; }

 private:
  void exchange(g_list&) noexcept override {}
  void sleep(nanos, g_list&) noexcept override {}
  void cancel_everything(g_list&) noexcept override {}
  [[nodiscard]] bool has_completions() const noexcept override { return false; }
};

/// The message of an exception of any type.
inline std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "an exception of unknown type";
  }
}

/// The thread is its P's holder for as long as it lives.
class simulator final : referee {
 public:
  /// The sink of the main goroutine.
  template <class T>
  struct sink {
    static void attach(goroutine&) noexcept {}
    [[nodiscard]] call_of<T>* slot() const noexcept { return outcome; }

    [[nodiscard]] auto finish() const noexcept {
      owner->note_end_of_main(*outcome, outcome->value.has_value());
      return [] {};
    }

    simulator* owner;
    call_of<T>* outcome;
  };

  explicit simulator(const simulation& setup)
      : max_steps_(setup.max_steps), runnable_(thread_, setup.seed) {
    enable_heavy_barrier();
    host_.table[0].reset(new processor(0, owned<reactor>(new idle_reactor)));
    p_ = host_.table[0].get();
    host_.created.store(1, release);
    host_.procs = 1;
    host_.backend_reason = "a simulation does no I/O";
    host_.blocking.stop();  // With no thread to go to, a blocking call is made in place.
    host_.simulated_by = this;

    thread_.sched = &host_;
    thread_.proc = p_;
    thread_.lease.store(lease_state::held, relaxed);
  }
  simulator(const simulator&) = delete;
  simulator& operator=(const simulator&) = delete;

  /// Goroutines that are left are abandoned, as they are by `run`.
  ~simulator() override {
    mark_stopped(host_);
    close_processor(*p_);
    host_.simulated_by = nullptr;
    thread_.lease.store(lease_state::lost, relaxed);
    thread_.proc = nullptr;
    thread_.sched = outer_;
    wind_down(remains_, true);
  }

  [[nodiscard]] scheduler& host() const noexcept { return host_; }

  /// Runs until every goroutine has ended, and throws if that cannot be.
  void run() {
    std::uint64_t steps_left = max_steps_;
    while (!failure_ && find_work()) {
      if (steps_left-- == 0) {
        std::string when;
        append(when, " after %" PRIu64 " steps (simulation::max_steps)", max_steps_);
        throw_stuck(when);
      }
      run_step(runnable_.pop());
    }
    if (failure_) std::rethrow_exception(failure_);
    if (host_.count_goroutines() > 0) throw_stuck("");
  }

  /// Where the main goroutine's exception came from, if that was the failure.
  [[nodiscard]] const std::string& trail() const noexcept { return trail_; }

 private:
  enum class stage : std::uint8_t { running, exited, returned };

  /// Lets the others run between a wait's taking effect and the code that follows it.
  static void interlude(continuation& wait) noexcept {
    static_cast<simulator*>(current_referee())->interrupted_->run(wait);
    thread_state& thread = this_thread();
    if (thread.next == step::resume && !thread.exception_in_transit) thread.next = step::reschedule;
  }

  /// Goroutines that yield so often with none parking are polling for something that takes time.
  static constexpr int most_yields = 1000;

  /// False if nothing will ever be runnable.
  bool find_work() {
    if (yields_ >= most_yields) advance_clock();
    do gather();
    while (runnable_.empty() && advance_clock());
    return !runnable_.empty();
  }

  void gather() {
    const runtime_section section(thread_);
    g_list woken;
    p_->checked_at = now();
    p_->timers.expire(p_->checked_at, woken);
    ready_all(woken, thread_);
    while (goroutine* const g = host_.global.take_one()) runnable_.push(*g);
    while (goroutine* const g = p_->queue.pop(thread_)) runnable_.push(*g);
    if (goroutine* const g = p_->queue.take_next(thread_)) runnable_.push(*g);
    while (!p_->forks.empty() && (runnable_.empty() || thread_.random_below(2) == 0)) {
      goroutine* const branch = p_->forks.promote_oldest();
      if (!branch) throw std::bad_alloc();
      runnable_.push(*branch);
    }
  }

  /// Time ends when the main goroutine returns, so one that sleeps on has outlived it.
  bool advance_clock() noexcept {
    yields_ = 0;
    const nanos next = p_->timers.earliest();
    if (next == never || main_ == stage::returned) return false;
    virtual_clock::advance_to(next);
    return true;
  }

  void run_step(goroutine& g) {
    if (g.pending && g.pending->run) interrupted_ = std::exchange(g.pending, &kind_of<interlude>);
    resumed_at_ = g.top ? g.top->where : std::source_location();
    started_at_ = the_sites.at(goroutine::site_in(g.tag));

    const runtime_section section(thread_);
    thread_.budget = 0;
    bool had_scope = false;
    const stop_cause cause = execute(g, thread_, had_scope);
    if (cause == stop_cause::parked) {
      yields_ = 0;
    } else if (cause == stop_cause::finished) {
      runnable_.forget(&g);
    } else if (cause == stop_cause::yielded && ++yields_ > most_yields / 10) {
      runnable_.push_last(g);  // It may be polling for a slow goroutine, and not for the clock.
    } else {
      runnable_.push(g);
    }
    if (p_->io->has_work()) note_bug(refusal_of_io);
  }

  void note_end_of_main(const call& outcome, bool returned) noexcept {
    main_ = returned ? stage::returned : stage::exited;
    if (!outcome.error || failure_) return;
    failure_ = outcome.error;
    trail_ = describe_trail(failure_);
  }

  void note_bug(const char* message) noexcept override {
    fail(message + ("\n" + line_for("  after the await in ", resumed_at_)));
  }

  void note_panic(const std::exception_ptr& error) noexcept override {
    fail("an exception left a goroutine: " + message_of(error) + "\n" + describe_trail(error));
  }

  void fail(const std::string& report) {
    if (failure_) return;
    failure_ = std::make_exception_ptr(
        panic("goro: panic: " + report + line_for("  on a goroutine started by ", started_at_)));
  }

  static std::string line_for(const char* lead, std::source_location where) {
    if (identity_of(where) == 0 || is_internal(where)) return {};
    std::string line;
    append_place(line, lead, where);
    return line + "\n";
  }

  [[noreturn]] void throw_stuck(const std::string& when) const {
    const std::string rest = when + "\n\n" + describe_goroutines(host_);
    if (main_ == stage::returned) {
      throw leak("goro: leak: the simulated function has returned, and goroutines remain" + rest);
    }
    throw deadlock("goro: deadlock: the simulated function is stuck" + rest);
  }

  static thread_state& plain_thread() {
    thread_state& thread = this_thread();
    if (thread.current)
      throw_panic("goro: simulate inside a goroutine: call it from a plain thread");
    fork_guard::check();
    return thread;
  }

  thread_state& thread_ = plain_thread();
  scheduler* const outer_ = thread_.sched;  ///< A `blocking` call's thread has one.
  owned<grave> remains_ = make_scheduler({.procs = 1});
  scheduler& host_ = *remains_->host;
  processor* p_ = nullptr;
  virtual_clock clock_;

  const std::uint64_t max_steps_;
  lottery runnable_;
  const continuation_kind* interrupted_ = nullptr;  ///< What the next `interlude` stands for.
  int yields_ = 0;
  stage main_ = stage::running;

  std::source_location resumed_at_, started_at_;  ///< Of the goroutine that ran last.
  std::string trail_;
  std::exception_ptr failure_;  ///< The first. No step follows it.
};

}  // namespace detail
}  // namespace goro
