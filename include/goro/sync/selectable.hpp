// What every wait that can be a case of `select` has in common: `then`.
#pragma once

#include <goro/task/moved.hpp>
#include <goro/task/task.hpp>

namespace goro::detail {

struct case_tag {};

template <class Op>
concept is_case = std::derived_from<std::remove_cvref_t<Op>, case_tag>;

/// An operation whose value goes to a handler.
template <class Op, class Fn>
class [[GORO_AWAITABLE]] handled : public Op {
 public:
  static constexpr bool gives_errors = false;

  template <class Given>
  handled(Op op, Given&& fn) : Op(std::move(op)), fn_(std::forward<Given>(fn)) {}

  auto result() {
    static_assert(!is_task<decltype(handle())>,
                  "a handler cannot await: leave then() off this case, and test the index() of "
                  "what select gives");
    return handle();
  }

  void then() = delete;
  void flat_result() = delete;

 private:
  auto handle() {
    if constexpr (requires { fn_(Op::result()); }) {
      return fn_(Op::result());
    } else {
      // The value may be a guard.
      [[maybe_unused]] const auto kept = call_for_value([&] { return Op::result(); });
      return fn_();
    }
  }

  Fn fn_;
};

template <class Op>
class selectable : public case_tag {
 public:
  /// If this wait takes effect, calls the plain function `fn` with its value, or with nothing, and
  /// gives what `fn` does.
  template <class Fn>
  handled<Op, accepted<Fn>> then(Fn&& fn) && {
    return {static_cast<Op&&>(*this), accept(std::forward<Fn>(fn))};
  }
};

}  // namespace goro::detail
