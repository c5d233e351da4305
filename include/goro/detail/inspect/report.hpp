// The text of a dump. Goroutines are sorted into groups while the runtime is halted, and the words
// are chosen after it has gone on.
#pragma once

#include <goro/detail/inspect/names.hpp>
#include <goro/detail/inspect/suspects.hpp>

namespace goro::detail {

/// Calls from one place. With no `where`, it is the middle of one too deep to print.
struct stack_stretch {
  std::source_location where;
  std::size_t count;
};

/// Goroutines that were started at one place, and have the same state, wait and stack. Its key,
/// targets and stack lie in the report's piles.
struct goroutine_group {
  sighting first{};
  const char* waits_for = nullptr;
  std::size_t first_key = 0, key_size = 0;
  std::size_t first_target = 0;  ///< They have no object if the members have different ones.
  std::size_t first_calls = 0, depth = 0;  ///< The stack, innermost first.
  std::uint32_t line = 0;                  ///< Of the innermost call.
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
    note_cycles(all, suspects(all).lock_cycles);
    for (const sighting& seen : all.goroutines) add(seen, all.targets_of(seen).data());
  }

  [[nodiscard, gnu::cold]] std::string text() && {
    groups_.sort<by_rank>();
    std::string out;
    write_headline(out);
    append(out, "%s", cycles_.c_str());
    for (const goroutine_group& group : groups_) {
      write_members(group, out);
      write_state(group, out);
      append(out, "%s", remark_on(group.first.suspected));
      write_stack(group, out);
    }
    return out;
  }

 private:
  static constexpr std::size_t deepest = 32, most_cycles = 8, most_targets = 8;
  static constexpr std::array state_names{"created", "runnable", "running", "waiting", "preempted"};

  static const void* id_of(const goroutine* g) noexcept { return g; }

  [[gnu::cold]] void note_cycles(const snapshot& all, const pile<const sighting*>& members) {
    const sighting* before = nullptr;
    for (const sighting* const seen : members) {
      if (!std::exchange(before, seen) && ++cycle_count_ <= most_cycles) {
        append(cycles_, "\nlock cycle:\n");
      }
      if (!seen || cycle_count_ > most_cycles) continue;
      const wait_target& lock = all.targets_of(*seen).front();
      append(cycles_, "  goroutine %p waits for %s at %p, locked by ", id_of(seen->g), lock.what,
             lock.object);
      if (lock.holder == seen->g) {
        append(cycles_, "itself\n");
      } else {
        append(cycles_, "%p\n", id_of(lock.holder));
      }
    }
  }

  [[gnu::cold]] void read_stack(const sighting& seen) {
    stack_.shrink_to(0);
    if (!seen.readable) return;
    const frame* at = seen.g->top;
    if (seen.state == g_state::running && identity_of(here_) != 0) {
      stack_.push({here_, 1});
      // The top frame's last `co_await` is behind it, and says nothing new of the same function.
      if (at && function_at(at->where) == function_at(here_)) at = at->parent();
    }
    for (; at; at = at->parent()) {
      if (identity_of(at->where) == 0) continue;
      stack_stretch* const last = stack_.size() == 0 ? nullptr : stack_.end() - 1;
      if (last && identity_of(last->where) == identity_of(at->where)) {
        ++last->count;
      } else if (stack_.size() <= deepest) {
        stack_.push({at->where, 1});
      } else {
        stack_stretch& middle = stack_[deepest - 1];
        middle = {{}, middle.count + last->count};
        *last = {at->where, 1};
      }
    }
  }

  /// Fills `key_` with all that the members of a group have in common.
  [[gnu::cold]] void make_key(const sighting& seen, const wait_target* targets) {
    key_.shrink_to(0);
    key_.push(static_cast<unsigned>(seen.state) << 24 |
              static_cast<unsigned>(seen.suspected) << 16 | seen.site);
    key_.push(seen.target_count);
    for (std::size_t index = 0; index < seen.target_count; ++index) {
      key_.push(address_of(targets[index].what));
    }
    for (const stack_stretch& each : stack_) {
      key_.push(identity_of(each.where));
      key_.push(each.count);
    }
  }

  [[gnu::cold]] goroutine_group& group_for(const sighting& seen, const wait_target* targets) {
    read_stack(seen);
    make_key(seen, targets);
    std::uintptr_t hash = 0;
    for (const std::uintptr_t word : key_) hash = std::rotl(scatter(hash ^ word, 64), 32);
    for (; const std::size_t place = places_[hash]; ++hash) {
      goroutine_group& group = groups_[place - 1];
      if (group.key_size == key_.size() &&
          std::equal(key_.begin(), key_.end(), &keys_[group.first_key])) {
        return group;
      }
    }
    places_[hash] = groups_.size() + 1;
    groups_.push(
        {.first = seen,
         .waits_for = seen.state == g_state::waiting ? seen.g->pending->waits_for : nullptr,
         .first_key = keys_.size(),
         .key_size = key_.size(),
         .first_target = targets_.size(),
         .first_calls = stacks_.size(),
         .depth = stack_.size(),
         .line = stack_.size() == 0 ? 0 : stack_[0].where.line()});
    for (const std::uintptr_t word : key_) keys_.push(word);
    for (std::size_t index = 0; index < seen.target_count; ++index) targets_.push(targets[index]);
    for (const stack_stretch& each : stack_) stacks_.push(each);
    return groups_[groups_.size() - 1];
  }

  [[gnu::cold]] void add(const sighting& seen, const wait_target* targets) {
    ++by_state_[static_cast<std::size_t>(seen.state)];
    goroutine_group& group = group_for(seen, targets);
    for (std::size_t index = 0; index < seen.target_count; ++index) {
      wait_target& common = targets_[group.first_target + index];
      if (common.object != targets[index].object) common.object = nullptr;
      if (common.holder != targets[index].holder) common.holder = nullptr;
    }
    if (group.count < group.ids.size()) group.ids[group.count] = seen.g;
    ++group.count;
    group.shortest = std::min(group.shortest, seen.waited);
    group.longest = std::max(group.longest, seen.waited);
  }

  /// Suspects come first, then large groups, then the order of the source.
  [[gnu::cold]] static int by_rank(const goroutine_group& a, const goroutine_group& b) noexcept {
    if (a.first.suspected != b.first.suspected)
      return order_of(a.first.suspected, b.first.suspected);
    if (a.count != b.count) return order_of(b.count, a.count);
    const int by_start =
        order_of(the_sites.at(a.first.site).line(), the_sites.at(b.first.site).line());
    return by_start != 0 ? by_start : order_of(a.line, b.line);
  }

  [[gnu::cold]] void write_headline(std::string& out) const {
    std::size_t total = 0;
    for (const std::size_t count : by_state_) total += count;
    append(out, "%zu goroutine%s", total, total == 1 ? "" : "s");
    char separator = ':';
    for (std::size_t state = 0; state < by_state_.size(); ++state) {
      if (by_state_[state] == 0) continue;
      append(out, "%c %zu %s", separator, by_state_[state], state_names[state]);
      separator = ',';
    }
    if (cycle_count_ > most_cycles) append(out, "; %zu lock cycles", cycle_count_);
    append(out, "\n");
  }

  [[gnu::cold]] static void write_members(const goroutine_group& group, std::string& out) {
    if (group.count == 1) return append(out, "\ngoroutine %p\n", id_of(group.ids[0]));
    append(out, "\n%zu goroutines %p", group.count, id_of(group.ids[0]));
    for (std::size_t index = 1; index < group.count && index < group.ids.size(); ++index) {
      append(out, ", %p", id_of(group.ids[index]));
    }
    append(out, "%s\n", group.count > group.ids.size() ? ", ..." : "");
  }

  [[gnu::cold]] static void write_target(const char* lead, const wait_target& target,
                                         std::string& out) {
    append(out, "%s%s", lead, target.what);
    if (target.object) append(out, " at %p", target.object);
    if (target.holder) append(out, ", locked by %p", id_of(target.holder));
    append(out, "\n");
  }

  [[gnu::cold]] void write_state(const goroutine_group& group, std::string& out) const {
    if (!group.waits_for) {
      return append(out, "  %s\n", state_names[static_cast<std::size_t>(group.first.state)]);
    }
    const std::string least = span_in_words(group.shortest), most = span_in_words(group.longest);
    append(out, "  waiting %s", least.c_str());
    if (most != least) append(out, " to %s", most.c_str());

    const std::size_t count = group.first.target_count;
    if (count == 1) return write_target(" for ", targets_[group.first_target], out);
    append(out, " for %s\n", group.waits_for);
    for (std::size_t index = 0; index < count && index < most_targets; ++index) {
      write_target("    case: ", targets_[group.first_target + index], out);
    }
    if (count > most_targets) append(out, "    and %zu more cases\n", count - most_targets);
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

  [[gnu::cold]] void write_stack(const goroutine_group& group, std::string& out) const {
    for (std::size_t index = 0; index < group.depth; ++index) {
      const auto [where, count] = stacks_[group.first_calls + index];
      if (identity_of(where) == 0) {
        append(out, "  ... %zu more calls\n", count);
      } else if (!is_internal(where)) {
        append_place(out, "  in ", where);
        if (count > 1) append(out, ", %zu times", count);
        append(out, "\n");
      }
    }
    const std::source_location start = the_sites.at(group.first.site);
    if (identity_of(start) == 0) return;
    if (is_internal(start)) return append(out, "  started by %s\n", function_at(start).c_str());
    append_place(out, "  started by ", start);
    append(out, "\n");
  }

  std::source_location here_;
  std::array<std::size_t, state_names.size()> by_state_{};
  std::string cycles_;
  std::size_t cycle_count_ = 0;

  pile<goroutine_group> groups_;
  number_map places_;  ///< In `groups_` and from 1, by the key's hash or the next that was free.
  pile<std::uintptr_t> keys_;
  pile<wait_target> targets_;
  pile<stack_stretch> stacks_;

  // Of the goroutine that is being added.
  pile<std::uintptr_t> key_;
  pile<stack_stretch> stack_;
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
    if (identity_of(path.last_await) == 0) {
      append(out, "  thrown in %s, in %s\n", function_at(path.thrower).c_str(),
             path.thrower.file_name());
    } else {
      append_place(out, "  thrown in ", path.last_await);
      append(out, " or later\n");
    }
  }
  for (std::size_t index = 0; index < std::min(path.caller_count, trail::most_kept); ++index) {
    if (index + 1 == trail::most_kept && path.caller_count > trail::most_kept) {
      append(out, "  ... %zu more calls\n", path.caller_count - trail::most_kept);
    }
    if (is_internal(path.callers[index])) continue;
    append_place(out, "  in ", path.callers[index]);
    append(out, "\n");
  }
  return out;
}

}  // namespace goro::detail
