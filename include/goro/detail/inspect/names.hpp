// Places in the program and spans of time, as a person would write them.
#pragma once

#include <goro/detail/core/site.hpp>

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace goro::detail {

/// Deals with the words that `rest` may start with outside any brackets. True if it dropped one.
[[gnu::cold]] inline bool take_word(std::string_view& rest, std::string& name) {
  const auto skip = [&](std::string_view word) {
    const bool found = rest.starts_with(word);
    if (found) rest.remove_prefix(word.size());
    return found;
  };
  for (const char* lambda : {"<lambda", "(anonymous class)", "(lambda"}) {
    if (rest.starts_with(lambda)) name += "lambda";
  }
  if (skip("{anonymous}::") || skip("(anonymous namespace)::")) return true;
  for (const std::string_view word : {" const", " mutable", " static"}) {
    const bool whole = rest.size() == word.size() || rest.find_first_of(" :&", 1) == word.size();
    if (whole && skip(word)) return true;
  }
  if (name.ends_with("lambda") && skip("::operator()")) return true;
  if (!skip("operator()")) return false;
  name += "operator()";
  return true;
}

/// What a compiler calls a function, less its result, parameters and template arguments.
[[gnu::cold]] inline std::string function_at(std::source_location where) {
  std::string_view rest = where.function_name();
  std::string name;
  for (int depth = 0; !rest.empty() && (depth > 0 || !rest.starts_with(" ["));) {
    if (depth == 0 && take_word(rest, name)) continue;
    const char letter = rest.front();
    rest.remove_prefix(1);
    if (letter == '(' || letter == '<') {
      ++depth;
    } else if (letter == ')' || letter == '>') {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0 && letter == ' ') {
      if (!rest.starts_with('&')) name.clear();  // All so far was the result's type.
    } else if (depth == 0 && letter != '*' && letter != '&') {
      name += letter;
    }
  }
  if (name.starts_with("goro_v") && name.find("::goro::") == name.find(':')) {
    name.erase(0, name.find("goro::"));  // The inline namespace with the version.
  }
  return name.empty() ? where.function_name() : name;
}

/// Whether it is in one of goro's own functions, which a dump leaves out.
[[gnu::cold]] inline bool is_internal(std::source_location where) {
  return function_at(where).starts_with("goro::");
}

[[gnu::cold]] inline std::string place_of(std::source_location where) {
  return fmt::format("{} at {}:{}", function_at(where), where.file_name(), where.line());
}

[[gnu::cold]] inline std::string span_in_words(nanos span) {
  constexpr nanos minute = 60 * second;
  if (span < second) return fmt::format("{} ms", span / millisecond);
  if (span < 2 * minute) return fmt::format("{}.{} s", span / second, span % second * 10 / second);
  return fmt::format("{} min", span / minute);
}

}  // namespace goro::detail
