// Places in the program and spans of time, as a person would write them.
#pragma once

#include <goro/detail/core/site.hpp>
#include <goro/detail/os/clock.hpp>
#include <goro/detail/os/text.hpp>

#include <cinttypes>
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
    if (rest.starts_with(lambda)) append(name, "lambda");
  }
  if (skip("{anonymous}::") || skip("(anonymous namespace)::")) return true;
  for (const std::string_view word : {" const", " mutable", " static"}) {
    const bool whole = rest.size() == word.size() || rest.find_first_of(" :&", 1) == word.size();
    if (whole && skip(word)) return true;
  }
  if (name.ends_with("lambda") && skip("::operator()")) return true;
  if (!skip("operator()")) return false;
  append(name, "operator()");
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
      if (depth > 0) --depth;
    } else if (depth == 0 && letter == ' ') {
      if (!rest.starts_with('&')) name.clear();  // All so far was the result's type.
    } else if (depth == 0 && letter != '*' && letter != '&') {
      name += letter;
    }
  }
  if (name.starts_with("goro_v") && name.find("::goro::") == name.find(':')) {
    name.erase(0, name.find("goro::"));  // The inline namespace with the version.
  }
  if (name.empty()) append(name, "%s", where.function_name());
  return name;
}

/// Whether it is in one of goro's own functions, which a dump leaves out.
[[gnu::cold]] inline bool is_internal(std::source_location where) {
  return function_at(where).starts_with("goro::");
}

/// Adds `lead` and then "function at file:line".
[[gnu::cold]] inline void append_place(std::string& text, const char* lead,
                                       std::source_location where) {
  append(text, "%s%s at %s:%u", lead, function_at(where).c_str(), where.file_name(), where.line());
}

[[gnu::cold]] inline std::string span_in_words(nanos span) {
  constexpr nanos minute = 60 * second;
  std::string words;
  if (span < second) {
    append(words, "%" PRId64 " ms", span / millisecond);
  } else if (span < 2 * minute) {
    append(words, "%" PRId64 ".%" PRId64 " s", span / second, span % second * 10 / second);
  } else {
    append(words, "%" PRId64 " min", span / minute);
  }
  return words;
}

}  // namespace goro::detail
