// Cancellation: sources, joined by links into an acyclic graph, down which an end spreads.
//
// A source's lock guards its waiters, its children and the writing of its reason. Lock order:
// timer queue, then parent, then child. A link is removed under its parent's lock, so while that
// lock is held the child stays alive.
#pragma once

#include <goro/detail/core/owned.hpp>
#include <goro/detail/core/waiter.hpp>

#include <memory>

namespace goro::detail {

enum class cancel_reason : std::uint8_t { none, cancelled, timed_out };

inline std::error_code error_for(cancel_reason reason) noexcept {
  if (reason == cancel_reason::none) return {};
  return std::make_error_code(reason == cancel_reason::timed_out ? std::errc::timed_out
                                                                 : std::errc::operation_canceled);
}

class cancel_source;

struct cancel_link : list_node {
  cancel_source* parent = nullptr;
  cancel_source* child = nullptr;
};

class cancel_source {
 public:
  spin_lock lock;
  wait_queue waiters;
  nanos deadline = never;  ///< Fixed before the source is shared. It arms no timer by itself.

  /// Acquires the cause, which is written before the reason.
  [[nodiscard]] cancel_reason reason() const noexcept { return reason_.load(acquire); }
  [[nodiscard]] bool ended() const noexcept { return reason() != cancel_reason::none; }

  /// Valid once `ended`.
  [[nodiscard]] std::error_code cause() const noexcept {
    return cause_category_ ? std::error_code(cause_value_, *cause_category_) : error_for(reason());
  }

  /// Ends this source and all below it. The first call decides the reason.
  void cancel(cancel_reason why, std::error_code cause, g_list& woken) noexcept {
    const spin_guard guard(lock);
    if (mark(why, cause, woken)) spread(woken);
  }

  /// Makes `child` end when this source does, or now if it has.
  void adopt(cancel_link& link, cancel_source& child, g_list& woken) noexcept {
    link.parent = this;
    link.child = &child;
    const spin_guard guard(lock);
    children_.push_back(link);
    if (ended()) child.cancel(reason(), cause(), woken);
  }

  static void disown(cancel_link& link) noexcept {
    if (link.parent) link.parent->unlink(link);
  }

 private:
  [[gnu::noinline]] void unlink(cancel_link& link) noexcept {
    const spin_guard guard(lock);
    children_.erase(link);
  }

  bool mark(cancel_reason why, std::error_code cause, g_list& woken) noexcept {
    if (ended()) return false;
    if (why == cancel_reason::cancelled && has_passed(deadline)) {
      why = cancel_reason::timed_out;  // The deadline came first, though nobody had looked.
    } else if (cause) {
      cause_value_ = cause.value();
      cause_category_ = &cause.category();
    }
    reason_.store(why, release);
    waiters.wake_all(outcome::done, woken);
    return true;
  }

  /// Depth first without recursion, holding the locks on the path from this source.
  void spread(g_list& woken) noexcept {
    cancel_source* at = this;
    for (cancel_link* link = children_.front(); link || at != this;) {
      if (link) {
        cancel_source& child = *link->child;
        child.lock.lock();
        if (child.mark(at->reason(), at->cause(), woken)) {
          child.reached_by_ = link;
          at = &child;
          link = child.children_.front();
          continue;
        }
      } else {
        link = at->reached_by_;
        at = link->parent;
      }
      link->child->lock.unlock();
      link = at->children_.after(*link);
    }
  }

  list<cancel_link> children_;
  cancel_link* reached_by_ = nullptr;
  const std::error_category* cause_category_ = nullptr;
  int cause_value_ = 0;
  atomic<cancel_reason> reason_{cancel_reason::none};
};

/// An `all` or a `race` that is under way. It runs in place of the frame that awaits it.
struct fork_point {
  const frame* awaited_in;
  void (*proceed)(fork_point& self) noexcept;
};

/// What `with`, `timeout`, `shield` and the groups put around a goroutine's waits. One G waits in
/// a scope, so its lock is uncontended, however many scopes hang from one context.
///
/// A scope joins the one around it only when a wait first needs that, which keeps a fork-join of
/// pure computation free of locks. Outer scopes outlive inner ones.
class cancel_scope : public cancel_source {
 public:
  enum class kind : std::uint8_t { nested, isolated };

  /// Something that must end when the scope does.
  struct attachment {
    virtual ~attachment() = default;
  };

  explicit cancel_scope(cancel_scope* around, kind how = kind::nested) noexcept
      : outer(around), isolated(how == kind::isolated), joined_(isolated || !around) {}
  cancel_scope(const cancel_scope&) = delete;
  cancel_scope& operator=(const cancel_scope&) = delete;
  ~cancel_scope() {
    mirror.reset();
    disown(to_outer_);
  }

  [[nodiscard]] bool joined() const noexcept { return joined_.load(relaxed); }

  /// Children on other threads may race to do this. The exchange picks one for each link.
  void join_outer_scopes(g_list& woken) noexcept {
    for (cancel_scope* at = this; !at->joined_.exchange(true, relaxed); at = at->outer) {
      at->outer->adopt(at->to_outer_, *at, woken);
    }
  }

  /// Waits until an end that has reached this scope has also reached the contexts beside it.
  void await_spread() noexcept {
    for (cancel_scope* at = this; at; at = at->outer) {
      {
        const spin_guard passing(at->lock);
      }
      if (at->given) const spin_guard passing(at->given->lock);
    }
  }

  waiter watch;  ///< The G's place in `waiters` while it is parked.
  fork_point* fork = nullptr;
  cancel_scope* const outer;
  cancel_source* given = nullptr;  ///< The context that `with` was given.
  owned<attachment> mirror;        ///< What `current_context` made of this scope.
  const bool isolated;

 private:
  atomic<bool> joined_;
  cancel_link to_outer_;
};

/// Whether the G's top frame is inside `all` or `race`.
inline bool is_forking(const goroutine& g) noexcept {
  return GORO_RARELY(g.scope) && g.scope->fork && g.scope->fork->awaited_in == g.top;
}

/// Puts the running goroutine in a scope until the end of the block, across suspensions.
class scope_entry {
 public:
  scope_entry(goroutine& g, cancel_scope& scope) noexcept
      : g_(g), previous_(std::exchange(g.scope, &scope)) {}
  scope_entry(const scope_entry&) = delete;
  scope_entry& operator=(const scope_entry&) = delete;
  ~scope_entry() { g_.scope = previous_; }

 private:
  goroutine& g_;
  cancel_scope* previous_;
};

}  // namespace goro::detail
