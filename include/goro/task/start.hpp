// A goroutine that owns its function and arguments, and the ways in which it can end.
//
// The record holds the callable until the goroutine ends, so captures and reference parameters
// stay valid. A `Sink` says where the outcome goes:
//
//   attach(g)   Called once, before the goroutine is queued.
//   slot()      The `call_of` for its outcome, or null to leave an exception in transit.
//   finish()    Takes the outcome. Gives a function to call once the record has been destroyed.
#pragma once

#include <goro/detail/core/registry.hpp>
#include <goro/detail/sched/preempt.hpp>
#include <goro/task/task.hpp>

#include <functional>
#include <tuple>

namespace goro::detail {

/// Deals with an exception that nobody will join.
[[gnu::cold, gnu::noinline]] inline void report_panic(const scheduler& host,
                                                      const std::exception_ptr& error) noexcept {
  if (host.ended_scope.ended() && is_thrown<cancelled>(error)) return;
  if (referee* const simulation = current_referee()) return simulation->note_panic(error);
  if (host.settings.on_panic) return host.settings.on_panic(error);
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    (void)std::fprintf(stderr, "goro: panic: an exception left a goroutine: %s\n", known.what());
  } catch (...) {
    (void)std::fputs("goro: panic: an exception of unknown type left a goroutine\n", stderr);
  }
  abort_with_dump(error);
}

/// The sink of a goroutine that nobody joins.
struct detached {
  static void attach(goroutine&) noexcept {}
  static std::nullptr_t slot() noexcept { return nullptr; }

  static auto finish() noexcept {
    if (const thread_state& thread = this_thread(); thread.exception_in_transit) [[unlikely]] {
      report_panic(*thread.sched, receive_exception());
    }
    return [] {};
  }
};

template <class Parameter, class Arg>
inline constexpr bool needs_no_temporary =
    !std::is_reference_v<Parameter> || std::is_same_v<std::remove_cvref_t<Parameter>, Arg>;

template <class Signature, class... Args>
inline constexpr bool binds_directly = false;
template <class R, class... Parameters, class... Args>
  requires(sizeof...(Parameters) == sizeof...(Args))  // NOLINT(misc-redundant-expression)
// NOLINTBEGIN(misc-redundant-expression)
inline constexpr bool binds_directly<std::function<R(Parameters...)>, Args...> =
    (needs_no_temporary<Parameters, Args> && ...);
// NOLINTEND(misc-redundant-expression)

/// Whether the call is sure to make no temporary that the task could refer to.
template <class Fn, class... Args>
concept calls_directly = binds_directly<decltype(std::function(std::declval<Fn>())), Args...>;

template <class Class, class Object>
decltype(auto) object_of(Object&& object) {
  if constexpr (std::is_base_of_v<Class, std::remove_cvref_t<Object>>) {
    return std::forward<Object>(object);
  } else if constexpr (requires { *object; }) {
    return *object;
  } else {
    return object.get();
  }
}

/// Calls a function of either kind from a frame, which keeps the call's temporaries until it ends.
/// They would not outlive `std::invoke`.
template <class Fn, class... Args>
  requires(!std::is_member_function_pointer_v<std::remove_cvref_t<Fn>>)
task<gives<Fn, Args...>> call_in_frame(Fn&& fn, Args&&... args) {
  if constexpr (is_task<std::invoke_result_t<Fn, Args...>>) {
    co_return co_await std::forward<Fn>(fn)(std::forward<Args>(args)...);
  } else {
    co_return std::invoke(std::forward<Fn>(fn), std::forward<Args>(args)...);
  }
}

template <class Member, class Class, class Object, class... Args>
  requires std::is_function_v<Member>
task<gives<Member Class::*, Object, Args...>> call_in_frame(Member Class::* fn, Object&& object,
                                                            Args&&... args) {
  auto&& target = object_of<Class>(std::forward<Object>(object));
  using target_type = decltype(target);
  if constexpr (is_task<std::invoke_result_t<Member Class::*, Object, Args...>>) {
    co_return co_await (static_cast<target_type>(target).*fn)(std::forward<Args>(args)...);
  } else {
    co_return (static_cast<target_type>(target).*fn)(std::forward<Args>(args)...);
  }
}

/// The runtime in which a goroutine is to start, and the call that starts it.
struct origin {
  origin(scheduler& in, GORO_CALL_SITE) noexcept
      : host(in), number(the_sites.number_of(site.where)) {}
  origin(scheduler& in, std::uint16_t site) noexcept : host(in), number(site) {}

  scheduler& host;
  std::uint16_t number;  ///< In `the_sites`.
};

template <class Sink, class Fn, class... Args>
class function_goroutine final : public registered_goroutine {
 public:
  template <class SinkArg, class... Given>
  function_goroutine(origin from, SinkArg&& sink, Given&&... given)
      : call_(std::forward<Given>(given)...), sink_(std::forward<SinkArg>(sink)) {
    owner = &from.host;
    tag = from.number;
    lifecycle = [](goroutine& self, phase now) noexcept {
      auto& record = static_cast<function_goroutine&>(self);
      if (now == phase::discard) [[unlikely]]
        return delete &record;
      now == phase::start ? record.start() : record.finish();
    };
    sink_.attach(*this);
  }

 private:
  void start() noexcept {
    call_of<gives<Fn, Args...>>* const slot = sink_.slot();
    try {
      std::apply([&](Fn& fn, Args&... args) { call(slot, fn, args...); }, call_);
    } catch (...) {
      if (slot) {
        slot->error = std::current_exception();
      } else {
        send_current_exception();
      }
    }
  }

  void call(call_of<gives<Fn, Args...>>* slot, Fn& fn, Args&... args) {
    if constexpr (!is_task<std::invoke_result_t<Fn, Args...>>) {
      [[maybe_unused]] auto value =
          call_for_value([&] { return std::invoke(std::move(fn), std::move(args)...); });
      if (slot) slot->value.emplace(std::move(value));
    } else if constexpr (calls_directly<Fn, Args...>) {
      auto first = std::move(fn)(std::move(args)...);
      (void)first.unstarted();
      push(first.release(), slot);
    } else {
      push(call_in_frame(std::move(fn), std::move(args)...).release(), slot);
    }
  }

  void finish() noexcept {
    auto announce = sink_.finish();
    delete this;
    count_finish();
    announce();
  }

  std::tuple<Fn, Args...> call_;
  [[no_unique_address]] Sink sink_;
};

/// What a goroutine made from these would give.
template <class Fn, class... Args>
using goroutine_gives = gives<std::decay_t<Fn>, std::decay_t<Args>...>;

/// Says what is wrong, at compile time, with a callable that cannot start a goroutine.
template <class Fn, class... Args>
constexpr bool check_startable() noexcept {
  constexpr bool called = is_task<std::decay_t<Fn>>;
  static_assert(!called,
                "pass the function and its arguments, not the task that it returns: write "
                "goro::go(f, a) instead of goro::go(f(a)), and leave the () off a lambda");
  constexpr bool callable = std::is_invocable_v<std::decay_t<Fn>, std::decay_t<Args>...>;
  static_assert(called || callable,
                "the function cannot be called with copies of these arguments: as with "
                "std::thread, pass std::ref(x) for a parameter that is a non-const reference");
  return callable;
}

/// The same, for a goroutine whose value goes nowhere.
template <class Fn, class... Args>
constexpr bool check_detachable() noexcept {
  if constexpr (check_startable<Fn, Args...>()) {
    static_assert(!is_result<goroutine_gives<Fn, Args...>>,
                  "the function returns a result, whose error would be dropped: handle it in a "
                  "lambda, or start it with goro::spawn or in a goro::scope");
    return true;
  } else {
    return false;
  }
}

/// A record that the caller must launch or discard. No smart pointer holds it, since that would be
/// thirty more functions to compile for each kind of goroutine.
template <class Sink, class SinkArg, class Fn, class... Args>
goroutine& make_goroutine(origin from, SinkArg&& sink, Fn&& fn, Args&&... args) {
  return *new function_goroutine<Sink, std::decay_t<Fn>, std::decay_t<Args>...>(
      from, std::forward<SinkArg>(sink), std::forward<Fn>(fn), std::forward<Args>(args)...);
}

inline constexpr const char* outside_runtime =
    "goro: a goroutine can only be started inside a runtime: call goro::run first";

template <class Sink, class SinkArg, class... Call>
void start_goroutine(origin from, SinkArg&& sink, Call&&... call) {
  goroutine& record =
      make_goroutine<Sink>(from, std::forward<SinkArg>(sink), std::forward<Call>(call)...);
  thread_state& thread = this_thread();
  launch(record, thread);
  if (thread.lease.load(relaxed) == lease_state::lost) [[unlikely]] {
    preemption::pause_if_displaced(thread);
  }
}

}  // namespace goro::detail
