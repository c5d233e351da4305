// A trace's events as Chrome trace-event JSON: a process for each runtime and a thread for each P.
#pragma once

#include <goro/detail/inspect/names.hpp>
#include <goro/detail/inspect/scratch.hpp>
#include <goro/detail/sched/recorder.hpp>

#include <cstring>

namespace goro::detail {

/// The length of the well-formed UTF-8 character that `text` starts with, or 0.
[[gnu::cold]] inline std::size_t character_length(std::string_view text) noexcept {
  const unsigned lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return 1;
  const auto length = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(lead)));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (static_cast<unsigned>(next) & 0x3f);
  }
  constexpr std::array<unsigned, 3> least{0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least[length - 2] && code <= 0x10ffff && !surrogate ? length : 0;
}

/// Any bytes as a JSON string. Those that are not UTF-8 become U+FFFD.
[[gnu::cold]] inline std::string json_string(std::string_view text) {
  std::string out;
  out += '"';
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const unsigned first = static_cast<unsigned char>(text.front());
    if (length == 0 || first < ' ' || first == '"' || first == '\\') {
      append(out, "\\u%04x", length == 0 ? 0xfffd : first);
    } else {
      for (const char byte : text.substr(0, length)) out += byte;
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  out += '"';
  return out;
}

class trace_file {
 public:
  /// Times are counted from `origin`. Errors are left in `file`.
  [[gnu::cold]] trace_file(std::FILE* file, std::span<const trace_page> pages, std::size_t lost,
                           nanos origin)
      : file_(file), origin_(origin) {
    pile<const trace_event*> events;
    for (const trace_page& page : pages) {
      for (std::size_t index = 0; index < page.used; ++index) {
        events.push(&page.events[index]);
        learn_name(page.events[index]);
      }
    }
    events.sort<by_time>();

    put(R"({"displayTimeUnit":"ns","otherData":{"lost_events":%zu},"traceEvents":[)", lost);
    for (const trace_event* event : events) event->end == 0 ? add_wake(*event) : add_run(*event);
    for (const open_run& open : runs_) finish_run(open, never);
    put("\n]}\n");
  }

 private:
  /// A run that has yet to be written, and the arrow that ends in it, if any.
  struct open_run {
    const trace_event* run = nullptr;
    std::size_t arrow = 0;
  };

  /// A run comes before what happened in it.
  static int by_time(const trace_event* const& a, const trace_event* const& b) noexcept {
    return a->start != b->start ? order_of(a->start, b->start) : order_of(b->end, a->end);
  }

  [[gnu::cold, gnu::format(printf, 2, 3)]] void put(const char* format, ...) noexcept {
    std::va_list arguments;
    va_start(arguments, format);
    (void)std::vfprintf(file_, format, arguments);
    va_end(arguments);
  }

  [[gnu::cold]] void put_microseconds(const char* key, nanos span) noexcept {
    put(R"("%s":%)" PRId64 ".%03" PRId64 ",", key, span / microsecond, span % microsecond);
  }

  /// Writes the fields that every event has. `on` gives the track. Perfetto takes a thread's id to
  /// be unique among all processes.
  [[gnu::cold]] void begin(char phase, const trace_event& on, nanos time) noexcept {
    put(R"(%s{"ph":"%c","pid":%u,"tid":%)" PRIu64 ",", comma_, phase, on.runtime,
        std::uint64_t{on.runtime} * 10'000 + on.proc);
    put_microseconds("ts", std::max<nanos>(time - origin_, 0));
    comma_ = ",\n";
  }

  /// A goroutine's frames show its function only once it has awaited, so its site lends the name.
  [[gnu::cold]] void learn_name(const trace_event& event) {
    if (functions_[event.site] != 0) return;
    for (const std::uintptr_t place : event.outermost) {
      if (place == 0 || tried_[place ^ std::uintptr_t{event.site} << 48]++ > 0) continue;
      if (is_internal(std::bit_cast<std::source_location>(place))) continue;
      functions_[event.site] = place;
      return;
    }
  }

  /// As a JSON string, which lasts until the next call.
  [[gnu::cold]] const char* name_of(std::uint16_t site) {
    std::size_t& offset = name_offsets_[site];
    if (offset != 0) return names_.c_str() + offset;
    const std::uintptr_t function = functions_[site];
    std::string name =
        function == 0 ? "goroutine" : function_at(std::bit_cast<std::source_location>(function));
    if (const auto start = the_sites.at(site); identity_of(start) != 0 && !is_internal(start)) {
      const char* const slash = std::strrchr(start.file_name(), '/');
      append(name, " (%s:%u)", slash ? slash + 1 : start.file_name(), start.line());
    }
    names_ += '\0';
    offset = names_.size();
    append(names_, "%s", json_string(name).c_str());
    return names_.c_str() + offset;
  }

  /// The latest run on the event's track.
  [[gnu::cold]] open_run& run_beside(const trace_event& event) {
    std::size_t& place = tracks_[std::uintptr_t{event.runtime} << 16 | event.proc];
    if (place == 0) {
      runs_.push({});
      place = runs_.size();
      begin('M', event, 0);
      put(R"("name":"process_name","args":{"name":"goro"}})");
      begin('M', event, 0);
      put(R"("name":"thread_name","args":{"name":"P%d"}})", event.proc);
    }
    return runs_[place - 1];
  }

  /// An arrow must start in a slice, so a wake-up by the scheduler loop gets an empty one.
  [[gnu::cold]] void add_wake(const trace_event& wake) {
    open_run& waker = run_beside(wake);
    if (!waker.run || waker.run->end < wake.start) {
      finish_run(std::exchange(waker, {}), never);
      begin('X', wake, wake.start);
      put(R"("dur":0,"cat":"poll","name":"timer or I/O"})");
    }
    arrows_[address_of(wake.g)] = ++arrow_count_;
    begin('s', wake, wake.start);
    put(R"("cat":"wake","name":"wake","id":%zu})", arrow_count_);
  }

  [[gnu::cold]] void add_run(const trace_event& run) {
    const std::size_t arrow = std::exchange(arrows_[address_of(run.g)], 0);
    finish_run(std::exchange(run_beside(run), {&run, arrow}), run.start);
  }

  /// A run that lasts past the start of the next had lost its P, and goes on off the track.
  [[gnu::cold]] void finish_run(open_run open, nanos next_start) {
    const trace_event* const run = open.run;
    if (!run) return;
    const void* const id = run->g;
    const char* const name = name_of(run->site);
    const nanos end = std::min(run->end, next_start);
    begin('X', *run, run->start);
    put_microseconds("dur", end - run->start);
    put(R"("cat":"run","name":%s,"args":{"goroutine":"%p","waited for":%s}})", name, id,
        json_string(run->waited_for ? run->waited_for : "a P").c_str());
    // Among events of one time Perfetto takes slices first, so the arrow cannot be left to end in
    // "the next slice". It follows its own, and binds to that.
    if (open.arrow != 0) {
      begin('f', *run, run->start);
      put(R"("cat":"wake","name":"wake","id":%zu,"bp":"e"})", open.arrow);
    }
    if (end == run->end) return;
    for (const char phase : {'b', 'e'}) {
      begin(phase, *run, phase == 'b' ? end : run->end);
      put(R"("cat":"displaced","name":%s,"id":"%p"})", name, id);
    }
  }

  std::FILE* file_;
  nanos origin_;
  const char* comma_ = "\n";
  number_map functions_, name_offsets_;  ///< By site.
  std::string names_;                    ///< With a null before each.
  number_map tried_, arrows_;
  number_map tracks_;  ///< Places in `runs_`, from 1.
  pile<open_run> runs_;
  std::size_t arrow_count_ = 0;
};

}  // namespace goro::detail
