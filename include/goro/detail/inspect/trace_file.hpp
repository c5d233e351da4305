// A trace's events as Chrome trace-event JSON: a process for each runtime and a thread for each P.
#pragma once

#include <goro/detail/inspect/names.hpp>
#include <goro/detail/sched/recorder.hpp>

#include <unordered_map>
#include <vector>

namespace goro::detail {

/// The length of the well-formed UTF-8 character that `text` starts with, or 0.
inline std::size_t character_length(std::string_view text) noexcept {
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
  std::string out = "\"";
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const unsigned first = static_cast<unsigned char>(text.front());
    if (length == 0 || first < ' ' || first == '"' || first == '\\') {
      out += fmt::format("\\u{:04x}", length == 0 ? 0xfffd : first);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

class trace_file {
 public:
  /// Times are counted from `origin`. Errors are left in `file`.
  [[gnu::cold]] trace_file(std::FILE* file, std::span<const trace_page> pages, std::size_t lost,
                           nanos origin)
      : file_(file), origin_(origin) {
    std::vector<const trace_event*> events;
    for (const trace_page& page : pages) {
      for (std::size_t index = 0; index < page.used; ++index) {
        events.push_back(&page.events[index]);
        learn_name(page.events[index]);
      }
    }
    std::sort(events.begin(), events.end(), [](const trace_event* a, const trace_event* b) {
      return a->start != b->start ? a->start < b->start : a->end > b->end;
    });

    put(fmt::format(R"({{"displayTimeUnit":"ns","otherData":{{"lost_events":{}}},"traceEvents":[)",
                    lost));
    for (const trace_event* event : events) event->end == 0 ? add_wake(*event) : add_run(*event);
    for (const auto& [track, index] : tracks_) finish_run(runs_[index], never);
    put("\n]}\n");
  }

 private:
  /// A run that has yet to be written, and the arrow that ends in it, if any.
  struct open_run {
    const trace_event* run = nullptr;
    std::size_t arrow = 0;
  };

  void put(const std::string& text) { (void)std::fwrite(text.data(), 1, text.size(), file_); }

  [[gnu::cold]] static std::string microseconds(nanos span) {
    return fmt::format("{}.{:03}", span / microsecond, span % microsecond);
  }

  /// `on` gives the track. Perfetto takes a thread's id to be unique among all processes.
  [[gnu::cold]] void emit(char phase, const trace_event& on, nanos time, std::string_view rest) {
    put(fmt::format(R"({}{{"ph":"{}","pid":{},"tid":{},"ts":{},{}}})", std::exchange(comma_, ",\n"),
                    phase, on.runtime, std::uint64_t{on.runtime} * 10'000 + on.proc,
                    microseconds(std::max<nanos>(time - origin_, 0)), rest));
  }

  /// A goroutine's frames show its function only once it has awaited, so its site lends the name.
  [[gnu::cold]] void learn_name(const trace_event& event) {
    if (functions_[event.site] != 0) return;
    for (const std::uintptr_t place : event.outermost) {
      if (place == 0 || !tried_.try_emplace(place ^ std::uintptr_t{event.site} << 48).second)
        continue;
      if (is_internal(std::bit_cast<std::source_location>(place))) continue;
      functions_[event.site] = place;
      return;
    }
  }

  [[gnu::cold]] const std::string& name_of(std::uint16_t site) {
    std::string& name = names_[site];
    if (!name.empty()) return name;
    const std::uintptr_t function = functions_[site];
    name = function == 0 ? "goroutine" : function_at(std::bit_cast<std::source_location>(function));
    if (const auto start = the_sites.at(site); identity_of(start) != 0 && !is_internal(start)) {
      const std::string_view path = start.file_name();
      name += fmt::format(" ({}:{})", path.substr(path.rfind('/') + 1), start.line());
    }
    return name = json_string(name);
  }

  /// The latest run on the event's track.
  [[gnu::cold]] open_run& run_beside(const trace_event& event) {
    const auto [at, fresh] =
        tracks_.try_emplace(std::uintptr_t{event.runtime} << 16 | event.proc, runs_.size());
    if (fresh) {
      runs_.emplace_back();
      emit('M', event, 0, R"("name":"process_name","args":{"name":"goro"})");
      emit('M', event, 0,
           fmt::format(R"("name":"thread_name","args":{{"name":"P{}"}})", event.proc));
    }
    return runs_[at->second];
  }

  /// An arrow must start in a slice, so a wake-up by the scheduler loop gets an empty one.
  [[gnu::cold]] void add_wake(const trace_event& wake) {
    open_run& waker = run_beside(wake);
    if (!waker.run || waker.run->end < wake.start) {
      finish_run(std::exchange(waker, {}), never);
      emit('X', wake, wake.start, R"("dur":0,"cat":"poll","name":"timer or I/O")");
    }
    arrows_[reinterpret_cast<std::uintptr_t>(wake.g)] = ++arrow_count_;
    emit('s', wake, wake.start, fmt::format(R"("cat":"wake","name":"wake","id":{})", arrow_count_));
  }

  [[gnu::cold]] void add_run(const trace_event& run) {
    const std::size_t arrow = std::exchange(arrows_[reinterpret_cast<std::uintptr_t>(run.g)], 0);
    finish_run(std::exchange(run_beside(run), {&run, arrow}), run.start);
  }

  /// A run that lasts past the start of the next had lost its P, and goes on off the track.
  [[gnu::cold]] void finish_run(open_run open, nanos next_start) {
    const trace_event* const run = open.run;
    if (!run) return;
    const void* const id = run->g;
    const std::string& name = name_of(run->site);
    const nanos end = std::min(run->end, next_start);
    emit(
        'X', *run, run->start,
        fmt::format(R"("dur":{},"cat":"run","name":{},"args":{{"goroutine":"{}","waited for":{}}})",
                    microseconds(end - run->start), name, id,
                    json_string(run->waited_for ? run->waited_for : "a P")));
    // Among events of one time Perfetto takes slices first, so the arrow cannot be left to end in
    // "the next slice". It follows its own, and binds to that.
    if (open.arrow != 0) {
      emit('f', *run, run->start,
           fmt::format(R"("cat":"wake","name":"wake","id":{},"bp":"e")", open.arrow));
    }
    if (end == run->end) return;
    const std::string rest = fmt::format(R"("cat":"displaced","name":{},"id":"{}")", name, id);
    emit('b', *run, end, rest);
    emit('e', *run, run->end, rest);
  }

  using number_map = std::unordered_map<std::uintptr_t, std::size_t>;

  std::FILE* file_;
  nanos origin_;
  const char* comma_ = "\n";
  std::vector<std::uintptr_t> functions_ = std::vector<std::uintptr_t>(site_table::size + 1);
  std::vector<std::string> names_{site_table::size + std::size_t{1}};
  number_map tried_, tracks_, arrows_;
  std::vector<open_run> runs_;
  std::size_t arrow_count_ = 0;
};

}  // namespace goro::detail
