#include "support.hpp"

#include <cmath>
#include <memory>
#include <set>

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("a result holds a value or an error") {
  const goro::result<int> good = 7;
  CHECK(good.has_value());
  CHECK(*good == 7);
  CHECK(good.value_or(1) == 7);
  CHECK(!good.error());

  const goro::result<int> bad = goro::errc::closed;
  CHECK(!bad);
  CHECK(bad.error() == goro::errc::closed);
  CHECK(bad.value_or(1) == 1);
  CHECK(bad != good);
  CHECK(bad == goro::result<int>(goro::errc::closed));
}

TEST_CASE("reaching for a result's missing value throws its error") {
  goro::result<std::string> bad = goro::errc::eof;
  CHECK_THROWS_AS(bad.value(), std::system_error);
  CHECK_THROWS_WITH(*bad, ContainsSubstring("end of stream"));
  CHECK_THROWS_WITH(bad->size(), ContainsSubstring("end of stream"));
}

TEST_CASE("only a context's errors are thrown as cancelled") {
  CHECK_THROWS_AS(goro::result<>(std::errc::timed_out).value(), goro::cancelled);
  CHECK_THROWS_AS(goro::result<>(std::errc::operation_canceled).value(), goro::cancelled);
  try {
    goro::result<>(std::error_code(ETIMEDOUT, std::system_category())).value();
    FAIL("nothing was thrown");
  } catch (const std::system_error& error) {
    CHECK(dynamic_cast<const goro::cancelled*>(&error) == nullptr);
  }
}

TEST_CASE("an empty error code is success without a value, and a bug where one is needed") {
  CHECK(goro::result<>(std::error_code{}).has_value());
  CHECK_THROWS_AS(goro::result<int>(std::error_code{}), goro::panic);
}

TEST_CASE("a result of false is a value") {
  const goro::result<bool> no = false;
  CHECK(no.has_value());
  CHECK(!*no);
  STATIC_REQUIRE(!std::is_constructible_v<goro::result<bool>, goro::result<int>>);
}

TEST_CASE("a temporary result gives its value away") {
  const auto make = [] { return goro::result<std::unique_ptr<int>>(std::make_unique<int>(3)); };
  STATIC_REQUIRE(std::is_same_v<decltype(make().value()), std::unique_ptr<int>>);
  CHECK(*make().value() == 3);
  CHECK(make().transform([](std::unique_ptr<int> owned) { return *owned + 1; }).value() == 4);
}

TEST_CASE("results chain until the first error") {
  const auto halve = [](int n) -> goro::result<int> {
    if (n % 2 != 0) return std::errc::invalid_argument;
    return n / 2;
  };
  CHECK(halve(8).and_then(halve).value() == 2);
  CHECK(halve(6).and_then(halve).and_then(halve).error() == std::errc::invalid_argument);
  CHECK(halve(3).or_else([](std::error_code) { return 0; }).value() == 0);
  CHECK(halve(3).transform_error([](auto) { return goro::errc::eof; }).error() == goro::errc::eof);
  CHECK(halve(2).transform([](int) {}).transform([] { return 'x'; }).value() == 'x');
}

TEST_CASE("a failed transfer still says how far it got") {
  const goro::io_result partial(5, goro::errc::eof);
  CHECK(!partial);
  CHECK(partial.count() == 5);
  CHECK_THROWS_AS(partial.value(), std::system_error);
  CHECK(goro::io_result(9).value() == 9);
  const goro::io_result refused = std::errc::broken_pipe;
  CHECK(refused.error() == std::errc::broken_pipe);
}

TEST_CASE("deferred calls run last first, however the block ends") {
  std::string order;
  const auto block = [&](bool fail) {
    const goro::defer first{[&] { order += 'a'; }};
    const goro::defer second{[&] { order += 'b'; }};
    if (fail) throw std::runtime_error("failed");
    order += '-';
  };
  block(false);
  CHECK_THROWS(block(true));
  CHECK(order == "-baba");
}

TEST_CASE("a deferred call may throw") {
  const auto block = [] { const goro::defer late{[] { throw std::runtime_error("late"); }}; };
  CHECK_THROWS_WITH(block(), "late");
}

TEST_CASE("durations round up and saturate") {
  using goro::detail::never;
  using goro::detail::to_nanos;
  CHECK(to_nanos(std::chrono::duration<long, std::pico>(1)) == 1);
  CHECK(to_nanos(std::chrono::duration<long, std::ratio<1, 3>>(1)) == 333'333'334);
  CHECK(to_nanos(-1s) == 0);
  CHECK(to_nanos(std::chrono::duration<double>(std::nan(""))) == 0);
  CHECK(to_nanos(std::chrono::hours::max()) == never);
  CHECK(goro::detail::deadline_after(std::chrono::nanoseconds::max()) == never);
}

TEST_CASE("emplace turns an error into a value, and error_or tells which it is") {
  const std::error_code fallback = std::make_error_code(std::errc::io_error);
  goro::result<std::string> text = goro::errc::eof;
  CHECK((text.error_or(fallback) == goro::errc::eof));
  CHECK(text.emplace(std::size_t{3}, 'x') == "xxx");
  CHECK(text.error_or(fallback) == fallback);
  CHECK(!text.error());
}

TEST_CASE("each of goro's errors has a message of its own") {
  const std::error_category& category = std::error_code(goro::errc::eof).category();
  CHECK(category.name() == std::string("goro"));
  const int unknown = static_cast<int>(goro::errc::broken_promise) + 1;
  std::set<std::string> messages;
  for (int code = 1; code <= unknown; ++code) CHECK(messages.insert(category.message(code)).second);
}
