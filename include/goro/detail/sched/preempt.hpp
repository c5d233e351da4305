// Pausing a goroutine in mid-computation.
//
// A stackless coroutine cannot be switched out between awaits, but its thread can be. Once the
// monitor has taken an M's P, a CPU-time timer signals that M for as long as it computes. The
// handler queues the M as paused and sleeps; the P that picks it is given to it, and it returns.
//
// A paused thread may hold any lock of the program's. Whoever blocks on that lock loses its P in
// turn, so the holder gets to run again. The monitor cannot do that if the one who blocks is inside
// the runtime, say in `malloc`, or is the monitor itself. Paused threads notice that it has been
// helpless for a while, and run on without a P until it no longer is.
#pragma once

#include <goro/detail/sched/wake.hpp>

#pragma push_macro("EV_NONE")  // <elf.h> has it as a macro, and libev as an enumerator.
#include <link.h>
#pragma pop_macro("EV_NONE")
#include <ucontext.h>

namespace goro::detail {

/// Makes the calling M the holder of `p`.
inline void hold(thread_state& thread, processor& p, lease_state lease) noexcept {
  thread.proc = &p;
  thread.lease.store(lease, relaxed);
  p.io->moved();
  p.checked_at = now();
  p.holder.store(thread.self, release);  // Pairs with the monitor's load.
}

/// Tells `p` that the M which it was taken from has stopped computing. Its other goroutines
/// are then owed a slice before the next preempted one.
inline void end_overrun(processor& p, scheduler& host) noexcept {
  if (p.overrun_until == 0) return;
  const visit running(host);
  p.paused_turn_at = now() + host.slice;
  p.overrun_until = 0;
  if (running) p.io->notify();
}

/// The caller holds `hand_off_lock`.
inline void end_loan(processor& p, scheduler& host) noexcept {
  p.lender = nullptr;
  if (const visit running(host); running) p.io->notify();
}

class preemption {
 public:
  /// The value that marks a signal as goro's.
  static void* tag() noexcept { return &shared_; }

  /// Installs the handler, which stays, and passes on every signal that is not goro's.
  [[gnu::cold]] static void install(int signal) {
    const std::lock_guard guard(installing_);
    if (!std::exchange(shared_.surveyed, true)) dl_iterate_phdr(note_library, nullptr);

    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) == 0) {
      if (action.sa_sigaction == shared_.handler && shared_.handler) return;
      auto& earlier = shared_.earlier.at(static_cast<std::size_t>(signal));
      if (is_handler(action) || earlier.load()) earlier.store(new replaced{action, earlier.load()});
      if (!shared_.handler) shared_.handler = on_signal;
      // The host's signals keep their stack, and go on interrupting calls if they did.
      const int kept =
          is_handler(action) ? action.sa_flags & (SA_RESTART | SA_ONSTACK) : SA_RESTART;
      action.sa_flags = SA_SIGINFO | kept;
      action.sa_sigaction = shared_.handler;
      if (sigaction(signal, &action, nullptr) == 0) return;
    }
    throw std::system_error(os_error(), "goro cannot use options::preempt_signal");
  }

  /// For a call into the runtime that cannot suspend. It pauses the caller now if a signal would,
  /// so that a loop which starts goroutines waits for them and does not compete with them.
  [[gnu::noinline]] static void pause_if_displaced(thread_state& thread) noexcept {
    if (may_pause(thread) && thread.sched->preempt_signal != 0) {
      pause(thread, *thread.self, *thread.sched);
    }
  }

  /// Sleeps until the thread is given a P, unless it has one.
  [[gnu::cold]] static void pause(thread_state& thread, machine& m, scheduler& host) noexcept {
    const runtime_section section(thread);
    // Since the caller looked, a signal may have paused it. It then has a P, which would be lost.
    if (!m.pausable.load(acquire)) return;
    goroutine* const g = thread.living();
    {
      const visit running(host);
      if (!running) return m.probe->stop_signals();
      if (!m.overran) host.overrunners.fetch_add(1, relaxed);
      m.overran = true;
      if (g) g->state = g_state::preempted;
      host.preemptions.fetch_add(1, relaxed);
      host.paused.push(m);
      end_overrun(*thread.proc, host);
      wake_searcher(host);
    }
    ask_for_prompt_wake_ups(false);
    processor* const p = wait_for_turn(m, host);
    if (g) g->state = g_state::running;
    if (!p) return;
    m.pausable.store(false, relaxed);
    m.probe->stop_signals();
    m.displaced.store(false);
    hold(thread, *p, lease_state::nudged);
  }

 private:
  static bool may_pause(const thread_state& thread) noexcept {
    const machine* const m = thread.self;
    return m && thread.depth.load(relaxed) == 0 && m->pausable.load(acquire) &&
           m->excused_at != thread.sched->monitor_able_at;
  }

  static constexpr int most_put_off = 4;
  static constexpr nanos patience = 50 * millisecond;

  struct code_range {
    std::uintptr_t start, size;
  };

  /// What the signal did before goro took it. The host may take it back between two runs.
  struct replaced {
    struct sigaction action;
    const replaced* older;
  };

  struct process_state {
    bool surveyed;
    void (*handler)(int, siginfo_t*, void*);
    std::array<atomic<const replaced*>, NSIG> earlier;
    std::array<code_range, 16> libraries;
    std::size_t library_count;
  };

  [[gnu::cold]] static int note_library(dl_phdr_info* library, std::size_t, void*) noexcept {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    constexpr std::array system = {"libc.", "libstdc++.",  "libc++",      "libgcc_s.",
                                   "ld-",   "libjemalloc", "libtcmalloc", "libmimalloc"};
    if (std::ranges::none_of(system, [&](const char* start) { return name.starts_with(start); })) {
      return 0;
    }
    for (const auto& part : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (part.p_type == PT_LOAD && (part.p_flags & PF_X) != 0 &&
          shared_.library_count < shared_.libraries.size()) {
        shared_.libraries[shared_.library_count++] = {library->dlpi_addr + part.p_vaddr,
                                                      part.p_memsz};
      }
    }
    return 0;
  }

  /// These libraries hold locks that everybody wants, so a pause there is best put off.
  static bool in_system_library([[maybe_unused]] const ucontext_t& context) noexcept {
#if defined(__x86_64__)
    const auto at = static_cast<std::uintptr_t>(context.uc_mcontext.gregs[REG_RIP]);
#elif defined(__aarch64__)
    const std::uintptr_t at = context.uc_mcontext.pc;
#else
    const std::uintptr_t at = 0;
#endif
    return std::ranges::any_of(shared_.libraries,
                               [&](code_range code) { return at - code.start < code.size; });
  }

  static void on_signal(int signal, siginfo_t* info, void* context) noexcept {
    if (info->si_code != SI_TIMER || info->si_value.sival_ptr != tag()) {
      return pass_on(signal, info, context);
    }
    thread_state& thread = this_thread();
    machine* const m = thread.self;
    if (!may_pause(thread)) return;
    if (in_system_library(*static_cast<ucontext_t*>(context)) &&
        ++m->pauses_put_off < most_put_off) {
      return;
    }
    const int saved_errno = errno;
    m->pauses_put_off = 0;
    pause(thread, *m, *thread.sched);
    errno = saved_errno;
  }

  static bool is_handler(const struct sigaction& action) noexcept {
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  }

  /// A handler that replaced this one may chain back to it, and then means the one before. The
  /// visits are counted in a field that Linux leaves at zero.
  [[gnu::cold]] static void pass_on(int signal, siginfo_t* info, void* context) noexcept {
    const replaced* next = shared_.earlier[static_cast<std::size_t>(signal)].load();
    for (int visits = info->si_errno++; next && visits > 0; --visits) next = next->older;
    if (!next || !is_handler(next->action)) return;
    const struct sigaction& earlier = next->action;
    if (earlier.sa_flags & SA_SIGINFO) {
      earlier.sa_sigaction(signal, info, context);
    } else {
      earlier.sa_handler(signal);
    }
  }

  [[gnu::cold]] static processor* wait_for_turn(machine& m, scheduler& host) noexcept {
    while (!m.bell.wait(now() + 2 * patience)) {
      const nanos able_at = host.monitor_able_at;
      if (now() - able_at > patience && host.paused.withdraw(m)) {
        m.excused_at = able_at;
        return nullptr;
      }
    }
    return std::exchange(m.given, nullptr);
  }

  GORO_SHARED static inline constinit process_state shared_{};
  GORO_SHARED static inline constinit std::mutex installing_;
};

}  // namespace goro::detail
