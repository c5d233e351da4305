// What a context is made of: a cancel source with a parent.
//
// A deadline arms no timer. Whoever looks at the context compares it with the clock, and whoever
// waits sets an alarm of its own. Only a hook, for which nobody waits, needs one in the context.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/alarm.hpp>
#include <goro/sync/end_hook.hpp>

#include <stop_token>
#include <vector>

namespace goro::detail {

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
      if (state->shards_.load(relaxed)) [[unlikely]]
        return state->leave_to_shards();
      context_state* const parent = state->parent_.detach();
      delete state;
      state = parent;
    } while (state && state->drop_reference());
  }

  /// What a new child should hang from. A context whose children come from many Ps, as a server's
  /// do, grows a plain child for each P to stand between, so that they share no count and no lock.
  shared<context_state> parent_for_child() {
    const thread_state& thread = this_thread();
    const processor* const p = thread.sched ? thread.proc : nullptr;
    context_state* chosen = this;
    if (p && !ended()) {
      if (const shard_set* const shards = shards_.load(acquire)) {
        chosen = (*shards)[static_cast<std::size_t>(p->index) % shards->size()].get();
      } else if (last_user_ != p->index) {
        note_user(p->index);
      }
    }
    return shared<context_state>::share(*chosen);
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
  GORO_ON_DEMAND
  std::stop_token wind_up() {
    extras* rare = extras_.load(acquire);
    if (!rare) {
      owned<extras> fresh(new extras(*this));
      if (extras_.compare_exchange_strong(rare, fresh.get())) {
        rare = fresh.release();
        rare->stop->attach(*this);
      }
    }
    return rare->stop->source.get_token();
  }

 private:
  struct extras {
    GORO_ON_DEMAND
    explicit extras(cancel_source& source) : stop(new stop_hook<>) {
      if (source.deadline == never) return;
      host = current_scheduler("goro: a context's deadline can only be timed inside a runtime")
                 .shared_from_this();
      alarm.emplace(*host, source);
    }

    std::shared_ptr<scheduler> host;
    std::optional<deadline_alarm> alarm;
    shared<stop_hook<>> stop;
  };

  using shard_set = std::vector<shared<context_state>>;
  struct shard;

  void note_user(int index) {
    last_user_ = index;
    if (changes_of_user_.fetch_add(1, relaxed) == 64) [[unlikely]]
      add_shards();
  }

  void add_shards();

  /// Until now the shards' references to this were not counted, since it holds them too.
  void leave_to_shards() noexcept {
    const owned<shard_set> shards(shards_.exchange(nullptr, relaxed));
    revive(static_cast<std::uint32_t>(shards->size()));
  }

  shared<context_state> parent_;
  cancel_link link_;
  atomic<shard_set*> shards_{nullptr};  ///< Its release pairs with the load that picks one.
  hint<int> last_user_ = -1;
  atomic<std::uint32_t> changes_of_user_{0};
  atomic<extras*> extras_{nullptr};
};

struct alignas(2 * cache_line) context_state::shard final : context_state {
  using context_state::context_state;
};

[[gnu::noinline]] inline void context_state::add_shards() {
  const scheduler* const host = this_thread().sched;
  owned<shard_set> shards(new shard_set(static_cast<std::size_t>(std::min<int>(host->procs, 64))));
  for (auto& each : *shards)
    each = shared<context_state>(new shard(shared<context_state>::share(*this)));
  shard_set* none = nullptr;
  if (!shards_.compare_exchange_strong(none, shards.get(), release, relaxed)) return;
  for (std::size_t left = shards.release()->size(); left > 0; --left) (void)drop_reference();
}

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
