// What a context is made of: a cancel source with a parent, and hooks that run when it ends.
//
// A deadline arms no timer. Whoever looks at the context compares it with the clock, and whoever
// waits sets an alarm of its own. Only a hook, which nobody waits for, needs the context to have
// one.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/alarm.hpp>
#include <goro/sync/after_func.hpp>

#include <stop_token>

namespace goro::detail {

/// Something to do when a source ends. While it is queued, the queue owns a reference to it.
class end_hook : public counted, stand_in {
 public:
  end_hook() noexcept : stand_in(on_wake) {
    place_.g = this;
    place_.exclusive = true;
  }
  virtual ~end_hook() = default;

  void attach(cancel_source& source) noexcept {
    add_reference();
    waking woken;
    const spin_guard guard(source.lock);
    if (source.ended()) {
      woken.push(*this);
    } else {
      source.waiters.push_back(place_);
    }
  }

  /// True if it now will not run. The caller has a reference of its own.
  bool detach(cancel_source& source) noexcept {
    const spin_guard guard(source.lock);
    if (!place_.linked()) return false;
    source.waiters.erase(place_);
    (void)drop_reference();
    return true;
  }

  /// For a waiter taken from a source that will now never end. It may be an abandoned goroutine.
  static void drop_if_hook(goroutine& record) noexcept {
    if (!record.owner) const shared<end_hook> dropped(&static_cast<end_hook&>(record));
  }

 private:
  virtual void run() noexcept = 0;

  static void on_wake(goroutine& record, phase) noexcept {
    const shared<end_hook> self(&static_cast<end_hook&>(record));
    self->run();
  }

  waiter place_;
};

/// Starts a goroutine.
class launch_hook final : public end_hook {
 public:
  template <class Fn>
  launch_hook(scheduler& host, Fn&& fn)
      : host_(host.shared_from_this()), job_(host, std::forward<Fn>(fn)) {}

  void discard() noexcept { job_ = {}; }

 private:
  void run() noexcept override { launch(job_.release(), this_thread()); }

  std::shared_ptr<scheduler> host_;
  unlaunched job_;
};

/// Requests a stop. The callbacks are the user's, so they run outside the runtime: on the thread
/// that cancels, or in a goroutine if a timer did.
class stop_hook final : public end_hook {
 public:
  std::stop_source source;

 private:
  void run() noexcept override {
    thread_state& thread = this_thread();
    if (thread.sched && !thread.current) {
      return start_goroutine<detached>(*thread.sched, detached{},
                                       [stop = source]() mutable { stop.request_stop(); });
    }
    const user_section outside(thread);
    source.request_stop();
  }
};

class context_state : public pool::allocated, public counted, public cancel_source {
 public:
  /// `parent` lends its values, and unless `detached`, its deadline and its end.
  explicit context_state(shared<context_state> parent, nanos until = never,
                         bool detached = false) noexcept
      : parent_(std::move(parent)) {
    if (parent_ && !detached) {
      parent_->govern(link_, *this, until);
    } else {
      deadline = until;
    }
  }
  context_state(const context_state&) = delete;
  context_state& operator=(const context_state&) = delete;

  virtual ~context_state() {
    disown(link_);
    delete extras_.load(relaxed);
    while (waiter* const left = waiters.pop_front()) end_hook::drop_if_hook(*left->g);
  }

  /// Without recursion, since a chain of contexts may be long.
  static void destroy(context_state* state) noexcept {
    do {
      context_state* const parent = state->parent_.detach();
      delete state;
      state = parent;
    } while (state && state->drop_reference());
  }

  /// Gives `fresh`, which nobody waits on yet, this context's end, and its deadline or `until`.
  void govern(cancel_link& link, cancel_source& fresh, nanos until) noexcept {
    g_list nobody;
    // First, or a deadline that has passed since the cancel would be taken for the reason.
    if (ended()) fresh.cancel(reason(), cause(), nobody);
    fresh.deadline = std::min(until, deadline);
    adopt(link, fresh, nobody);
  }

  [[nodiscard]] const context_state* parent() const noexcept { return parent_.get(); }

  /// The reason, once a deadline that has passed has been acted on.
  cancel_reason settled_reason() noexcept {
    if (!ended() && has_passed(deadline)) cancel_now(*this, cancel_reason::timed_out);
    return reason();
  }

  /// Has the context act on its deadline unprompted, and gives a token that follows it.
  std::stop_token wind_up() {
    extras* rare = extras_.load(acquire);
    if (!rare) {
      auto fresh = std::make_unique<extras>(*this);
      if (extras_.compare_exchange_strong(rare, fresh.get())) {
        rare = fresh.release();
        rare->stop->attach(*this);
      }
    }
    return rare->stop->source.get_token();
  }

 private:
  struct extras {
    explicit extras(cancel_source& source) {
      if (source.deadline == never) return;
      host = current_scheduler("goro: a context's deadline can only be timed inside a runtime")
                 .shared_from_this();
      alarm.emplace(*host, source);
    }

    std::shared_ptr<scheduler> host;
    std::optional<deadline_alarm> alarm;
    shared<stop_hook> stop{new stop_hook};
  };

  shared<context_state> parent_;
  cancel_link link_;
  atomic<extras*> extras_{nullptr};
};

template <class T>
struct value_context final : context_state {
  value_context(shared<context_state> above, T given)
      : context_state(std::move(above)), value(std::move(given)) {}

  const T value;
};

class token_context final : public context_state {
 public:
  explicit token_context(std::stop_token token)
      : context_state({}), callback_(std::move(token), canceller{this}) {}

 private:
  struct canceller {
    context_state* state;
    void operator()() const noexcept { cancel_now(*state); }
  };

  std::stop_callback<canceller> callback_;
};

}  // namespace goro::detail
