// Listing goroutines: on request, on a signal, and as the program dies.
#pragma once

#include <goro/detail/inspect/layout.hpp>
#include <goro/detail/inspect/report.hpp>
#include <goro/io/signal_hub.hpp>

namespace goro {
namespace detail {

/// Prints `lead` and what `compose()` gives to standard error.
[[gnu::cold]] void print_dump(const char* lead, auto compose) noexcept {
  try {
    (void)std::fprintf(stderr, "%s%s", lead, compose().c_str());
  } catch (const std::bad_alloc&) {
    (void)std::fputs("goro: there is no memory for a dump\n", stderr);
  }
}

/// While one lives, threads that are in no runtime can find this one.
class listed_runtime : list_node {
 public:
  [[gnu::cold]] explicit listed_runtime(scheduler& host) : host_(host) {
    const std::lock_guard guard(lock_);
    all_.push_back(*this);
  }
  listed_runtime(const listed_runtime&) = delete;
  listed_runtime& operator=(const listed_runtime&) = delete;
  [[gnu::cold]] ~listed_runtime() {
    const std::lock_guard guard(lock_);
    all_.erase(*this);
  }

  /// Calls `fn(scheduler&)` for the caller's runtime, or if it is in none, for every runtime.
  static void for_each_in_sight(auto fn) {
    if (scheduler* const own = this_thread().sched) return fn(*own);
    const std::lock_guard guard(lock_);
    for (list_node* at = all_.front(); at; at = all_.after(*at)) {
      fn(static_cast<listed_runtime*>(at)->host_);
    }
  }

 private:
  scheduler& host_;
  GORO_SHARED static inline constinit std::mutex lock_;
  GORO_SHARED static inline constinit list<list_node> all_;
};

[[gnu::noinline]] inline std::string describe_runtimes(std::source_location here) {
  std::string text;
  listed_runtime::for_each_in_sight([&](scheduler& host) {
    append(text, "%s%s", text.empty() ? "" : "\nanother runtime, with ",
           describe_goroutines(host, here).c_str());
  });
  return text;
}

/// For `the_last_words`. From inside the runtime, a halt could wait for the caller itself.
[[gnu::cold]] inline void dump_before_abort(const std::exception_ptr& error) noexcept {
  static thread_local bool begun = false;
  if (std::exchange(begun, true) || this_thread().depth.load(relaxed) != 0) return;
  if (fork_guard::tripped()) return;
  if (error) print_dump("", [&] { return describe_trail(error); });
  if (const void* const g = this_thread().current) {
    (void)std::fprintf(stderr, "  on goroutine %p\n", g);
  }
  print_dump("\n", [] { return describe_runtimes({}); });
}

/// Prints a dump whenever a signal arrives. The hub's thread does it, once it holds no lock.
class signal_dumper : public signal_subscriber, stand_in {
 public:
  [[gnu::cold]] signal_dumper(scheduler& host, int signal) : stand_in(print), host_(host) {
    if (signal == host.preempt_signal)
      throw_panic("goro: options::dump_signal is the preemption signal");
    wanted = mask_of_catchable(signal);
    only_dumps = true;
    deliver = [](signal_subscriber& subscriber, int, g_list& woken) noexcept {
      auto& self = static_cast<signal_dumper&>(subscriber);
      self.printing_.store(true);
      woken.push(self);
    };
    signal_hub::instance().subscribe(*this);
  }
  signal_dumper(const signal_dumper&) = delete;
  signal_dumper& operator=(const signal_dumper&) = delete;
  [[gnu::cold]] ~signal_dumper() {
    signal_hub::instance().unsubscribe(*this);
    for (backoff wait; printing_.load();) wait.pause();
  }

 private:
  [[gnu::cold]] static void print(goroutine& record, phase) noexcept {
    auto& self = static_cast<signal_dumper&>(record);
    print_dump("goro: ", [&] { return describe_goroutines(self.host_); });
    self.printing_.store(false);
  }

  scheduler& host_;
  atomic<bool> printing_{false};
};

}  // namespace detail

/// Lists the goroutines of the caller's runtime, or from a plain thread, of every runtime: what
/// each waits for and for how long, its chain of `co_await`s, and where it was started. Equal ones
/// are grouped, and lock cycles and likely leaks come first. No goroutine resumes while they are
/// read.
[[nodiscard]] inline std::string dump(std::source_location here = std::source_location::current()) {
  detail::fork_guard::check();
  std::string text = detail::describe_runtimes(here);
  return text.empty() ? "no runtime is running\n" : text;
}

}  // namespace goro
