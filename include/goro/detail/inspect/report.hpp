// The text of a dump. Goroutines are sorted into groups while the runtime is halted, and the words
// are chosen after it has gone on.
#pragma once

#include <goro/detail/inspect/names.hpp>
#include <goro/detail/inspect/suspects.hpp>

namespace goro::detail {

/// Goroutines that were started at one place, and have the same state, wait and stack.
struct goroutine_group {
  /// A stretch of a stack. With no `where`, it is the middle of one too deep to print.
  struct calls {
    std::source_location where;
    std::size_t count;
  };

  sighting first{};
  const char* waits_for = nullptr;
  std::vector<wait_target> targets;  ///< With no object if the members have different ones.
  std::vector<calls> stack;          ///< Innermost first.
  std::array<const goroutine*, 3> ids{};
  std::size_t count = 0;
  nanos shortest = never, longest = 0;
};

class report {
 public:
  /// `here` is where the calling goroutine, if there is one, has got to.
  [[gnu::cold]] report(scheduler& host, std::source_location here) : here_(here) {
    const halt halted(host);
    snapshot all(halted);
    for (const auto& members : suspects(all).lock_cycles) note_cycle(all, members);
    for (const sighting& seen : all.goroutines) add(seen, all.targets_of(seen));
  }

  [[nodiscard, gnu::cold]] std::string text() const {
    std::vector<std::size_t> order;
    for (std::size_t index = 0; index < groups_.size(); ++index) order.push_back(index);
    const auto after = [&](std::size_t a, std::size_t b) { return rank_of(b) < rank_of(a); };
    std::make_heap(order.begin(), order.end(), after);

    std::string out = headline() + cycles_;
    for (; !order.empty(); order.pop_back()) {
      std::pop_heap(order.begin(), order.end(), after);
      write(groups_[order.back()], out);
    }
    return out;
  }

 private:
  static constexpr std::size_t deepest = 32, most_cycles = 8, most_targets = 8;
  static constexpr std::array state_names{"created", "runnable", "running", "waiting", "preempted"};

  static const void* id_of(const goroutine* g) noexcept { return g; }

  [[gnu::cold]] void note_cycle(const snapshot& all, const std::vector<std::size_t>& members) {
    if (++cycle_count_ > most_cycles) return;
    cycles_ += "\nlock cycle:\n";
    for (const std::size_t index : members) {
      const sighting& seen = all.goroutines[index];
      const wait_target& lock = all.targets_of(seen).front();
      cycles_ += fmt::format("  goroutine {} waits for {} at {}, locked by ", id_of(seen.g),
                             lock.what, lock.object);
      cycles_ += lock.holder == seen.g ? "itself\n" : fmt::format("{}\n", id_of(lock.holder));
    }
  }

  [[gnu::cold]] void read_stack(const sighting& seen) {
    stack_.clear();
    if (!seen.readable) return;
    const frame* at = seen.g->top;
    if (seen.state == g_state::running && identity_of(here_) != 0) {
      stack_.push_back({here_, 1});
      // The top frame's last `co_await` is behind it, and says nothing new of the same function.
      if (at && function_at(at->where) == function_at(here_)) at = at->parent();
    }
    for (; at; at = at->parent()) {
      if (identity_of(at->where) == 0) continue;
      if (!stack_.empty() && identity_of(stack_.back().where) == identity_of(at->where)) {
        ++stack_.back().count;
      } else if (stack_.size() <= deepest) {
        stack_.push_back({at->where, 1});
      } else {
        goroutine_group::calls& middle = stack_[deepest - 1];
        middle = {{}, middle.count + stack_.back().count};
        stack_.back() = {at->where, 1};
      }
    }
  }

  void add_to_key(std::uintptr_t word) { key_.append(reinterpret_cast<char*>(&word), sizeof word); }

  [[gnu::cold]] void add(const sighting& seen, std::span<const wait_target> targets) {
    ++by_state_[static_cast<std::size_t>(seen.state)];
    read_stack(seen);
    key_.clear();
    add_to_key(static_cast<unsigned>(seen.state) << 24 |
               static_cast<unsigned>(seen.suspected) << 16 | seen.site);
    add_to_key(targets.size());
    for (const wait_target& target : targets)
      add_to_key(reinterpret_cast<std::uintptr_t>(target.what));
    for (const auto& [where, count] : stack_) {
      add_to_key(identity_of(where));
      add_to_key(count);
    }

    if (key_ != last_key_) {
      last_key_ = key_;
      last_group_ = group_for_key_.try_emplace(key_, groups_.size()).first->second;
    }
    if (last_group_ == groups_.size()) {
      goroutine_group& fresh = groups_.emplace_back();
      fresh.first = seen;
      if (seen.state == g_state::waiting) fresh.waits_for = seen.g->pending->waits_for;
      for (const wait_target& target : targets) fresh.targets.push_back(target);
      for (const auto& calls : stack_) fresh.stack.push_back(calls);
    }
    goroutine_group& group = groups_[last_group_];
    for (std::size_t index = 0; index < targets.size(); ++index) {
      wait_target& common = group.targets[index];
      if (common.object != targets[index].object) common.object = nullptr;
      if (common.holder != targets[index].holder) common.holder = nullptr;
    }
    if (group.count < group.ids.size()) group.ids[group.count] = seen.g;
    ++group.count;
    group.shortest = std::min(group.shortest, seen.waited);
    group.longest = std::max(group.longest, seen.waited);
  }

  /// Suspects come first, then large groups, then the order of the source.
  [[nodiscard]] std::array<std::size_t, 4> rank_of(std::size_t index) const noexcept {
    const goroutine_group& group = groups_[index];
    return {static_cast<std::size_t>(group.first.suspected), ~group.count,
            the_sites.at(group.first.site).line(),
            group.stack.empty() ? 0 : group.stack.front().where.line()};
  }

  [[nodiscard, gnu::cold]] std::string headline() const {
    std::size_t total = 0;
    std::string parts;
    for (std::size_t state = 0; state < by_state_.size(); ++state) {
      if (by_state_[state] == 0) continue;
      parts +=
          fmt::format("{} {} {}", total == 0 ? ":" : ",", by_state_[state], state_names[state]);
      total += by_state_[state];
    }
    if (cycle_count_ > most_cycles) parts += fmt::format("; {} lock cycles", cycle_count_);
    return fmt::format("{} goroutine{}{}\n", total, total == 1 ? "" : "s", parts);
  }

  [[gnu::cold]] static std::string target_in_words(const wait_target& target) {
    std::string words = target.what;
    if (target.object) words += fmt::format(" at {}", target.object);
    if (target.holder) words += fmt::format(", locked by {}", id_of(target.holder));
    return words;
  }

  [[gnu::cold]] static std::string state_in_words(const goroutine_group& group) {
    if (!group.waits_for) return state_names[static_cast<std::size_t>(group.first.state)];
    std::string words = span_in_words(group.shortest);
    if (const std::string most = span_in_words(group.longest); most != words)
      words += " to " + most;
    const bool one = group.targets.size() == 1;
    return fmt::format("waiting {} for {}", words,
                       one ? target_in_words(group.targets.front()) : group.waits_for);
  }

  static const char* remark_on(suspicion suspected) noexcept {
    switch (suspected) {
      case suspicion::lock_cycle: return "  deadlock: in a lock cycle\n";
      case suspicion::destroyed: return "  likely leak: what it waits for has been destroyed\n";
      case suspicion::unheld_channel: return "  likely leak: nobody else holds the channel\n";
      case suspicion::nil_channel: return "  likely leak: the channel is nil\n";
      case suspicion::none: break;
    }
    return "";
  }

  [[gnu::cold]] static void write(const goroutine_group& group, std::string& out) {
    out += group.count == 1 ? "\ngoroutine " : fmt::format("\n{} goroutines ", group.count);
    for (std::size_t index = 0; index < std::min(group.count, group.ids.size()); ++index) {
      out += fmt::format("{}{}", index == 0 ? "" : ", ", id_of(group.ids[index]));
    }
    if (group.count > group.ids.size()) out += ", ...";
    out += fmt::format("\n  {}\n", state_in_words(group));
    for (std::size_t index = 0; group.targets.size() > 1 && index < group.targets.size(); ++index) {
      if (index == most_targets) {
        out += fmt::format("    and {} more cases\n", group.targets.size() - index);
        break;
      }
      out += fmt::format("    case: {}\n", target_in_words(group.targets[index]));
    }
    out += remark_on(group.first.suspected);

    for (const auto& [where, count] : group.stack) {
      if (identity_of(where) == 0) {
        out += fmt::format("  ... {} more calls\n", count);
      } else if (!is_internal(where)) {
        out += "  in " + place_of(where) + (count == 1 ? "\n" : fmt::format(", {} times\n", count));
      }
    }
    const std::source_location start = the_sites.at(group.first.site);
    if (identity_of(start) == 0) return;
    out +=
        fmt::format("  started by {}\n", is_internal(start) ? function_at(start) : place_of(start));
  }

  std::source_location here_;
  std::vector<goroutine_group> groups_;
  std::array<std::size_t, state_names.size()> by_state_{};
  std::string cycles_;
  std::size_t cycle_count_ = 0;

  std::unordered_map<std::string, std::size_t> group_for_key_;
  std::string key_, last_key_;  ///< Neighbours in memory are mostly alike.
  std::size_t last_group_ = 0;
  std::vector<goroutine_group::calls> stack_;
};

/// The dump of one runtime, running or stopped. From any thread, outside the runtime.
GORO_ON_DEMAND
[[gnu::cold]] std::string describe_goroutines(scheduler& host, std::source_location here = {}) {
  return report(host, here).text();
}

#if defined(GORO_SEPARATE_RUNTIME)
extern template std::string describe_goroutines<>(scheduler&, std::source_location);
#endif

/// The tasks that an exception unwound before it left its goroutine, a line for each.
[[gnu::cold]] inline std::string describe_trail(const std::exception_ptr& error) {
  const trail path = the_trails.take(error);
  std::string out;
  if (identity_of(path.thrower) != 0 && !is_internal(path.thrower)) {
    out = identity_of(path.last_await) == 0
              ? fmt::format("  thrown in {}, in {}\n", function_at(path.thrower),
                            path.thrower.file_name())
              : fmt::format("  thrown in {} or later\n", place_of(path.last_await));
  }
  for (std::size_t index = 0; index < std::min(path.caller_count, trail::most_kept); ++index) {
    if (index + 1 == trail::most_kept && path.caller_count > trail::most_kept) {
      out += fmt::format("  ... {} more calls\n", path.caller_count - trail::most_kept);
    }
    if (!is_internal(path.callers[index])) out += "  in " + place_of(path.callers[index]) + "\n";
  }
  return out;
}

}  // namespace goro::detail
