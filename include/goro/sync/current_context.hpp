// The reverse of `with`: a context made from the limits that a goroutine is under.
#pragma once

#include <goro/sync/context.hpp>

namespace goro {
namespace detail {

inline shared<context_state> share_context(cancel_source* given) noexcept {
  if (!given) return {};
  return shared<context_state>::share(static_cast<context_state&>(*given));
}

/// The context that follows a scope. It ends with the scope at the latest.
struct scope_mirror final : cancel_scope::attachment {
  explicit scope_mirror(cancel_scope& scope) {
    cancel_source* values = nullptr;
    nanos until = never;
    bool in_reach = true;
    for (const cancel_scope* at = &scope; at; at = at->outer) {
      if (!values) values = at->given;
      if (in_reach) until = std::min(until, at->deadline);
      if (at->isolated) in_reach = false;
    }
    mirror = context(new context_state(share_context(values), until, true));
    has_ended(scope);  // Joins it to the scopes around it.
    g_list nobody;
    scope.adopt(link, *mirror.state(), nobody);
  }
  scope_mirror(const scope_mirror&) = delete;
  scope_mirror& operator=(const scope_mirror&) = delete;
  ~scope_mirror() override {
    cancel_source::disown(link);
    cancel_now(*mirror.state());
  }

  context mirror;
  cancel_link link;
};

}  // namespace detail

/// The context under which the caller's waits run, with the values of the nearest one given to
/// `with`. Unless that one is the only limit, it also ends when the innermost `with`, `timeout` or
/// child of a group does.
inline context current_context() {
  const detail::goroutine* const g = detail::this_thread().living();
  detail::cancel_scope* const scope = g ? g->scope : nullptr;
  if (!scope) return {};
  if (scope == &detail::this_thread().sched->ended_scope) {
    context ended(new detail::context_state({}));
    detail::cancel_now(*ended.state());
    return ended;
  }
  if (scope->given && !scope->outer) {
    return context(detail::share_context(scope->given).detach());
  }
  if (!scope->mirror) scope->mirror.reset(new detail::scope_mirror(*scope));
  return static_cast<detail::scope_mirror&>(*scope->mirror).mirror;
}

}  // namespace goro
