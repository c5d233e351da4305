// Recording what ran where and who woke whom, for https://ui.perfetto.dev.
#pragma once

#include <goro/detail/inspect/trace_file.hpp>
#include <goro/detail/sched/observe.hpp>

namespace goro {

/// Records every runtime in the process for as long as it lives, and then writes a Chrome
/// trace-event file. Once `max_bytes` are full, the newest events replace the oldest.
class trace {
 public:
  static constexpr std::size_t default_max_bytes = std::size_t{32} << 20;
  static constexpr std::size_t least_max_bytes = std::size_t{64} << 10;

  /// Throws `std::system_error` if the file cannot be made, and `panic` if there is a trace
  /// already.
  [[gnu::noinline]] explicit trace(std::string path, std::size_t max_bytes = default_max_bytes)
      : path_(std::move(path)) {
    if (max_bytes < least_max_bytes) detail::throw_panic("goro: a trace needs at least 64 KiB");
    room_.reset(::operator new(max_bytes));
    if (!detail::the_recorder.open(room_.get(), max_bytes / sizeof(detail::trace_page))) {
      detail::throw_panic("goro: only one trace can run at a time, and GORO_TRACE counts as one");
    }
    file_ = std::fopen(path_.c_str(), "we");
    if (!file_) {
      const std::error_code error = detail::os_error();
      detail::the_recorder.close();
      std::string complaint;
      detail::append(complaint, "goro cannot write the trace %s", path_.c_str());
      throw std::system_error(error, complaint.c_str());
    }
    if (detail::thread_state& thread = detail::this_thread(); thread.self)
      detail::follow_recorder(thread);
  }
  trace(const trace&) = delete;
  trace& operator=(const trace&) = delete;

  /// Stops, and says on standard error if the file could not be written.
  ~trace() {
    if (const result<> written = stop(); !written) {
      std::array<char, 64> room{};  // The error may be that there is no memory.
      (void)std::fprintf(stderr, "goro: cannot write the trace %s: %s\n", path_.c_str(),
                         strerror_r(written.error().value(), room.data(), room.size()));
    }
  }

  /// Ends the recording and writes the file. A run that has not ended is left out. A second call
  /// does nothing.
  [[gnu::noinline]] result<> stop() {
    if (!file_ || detail::fork_guard::tripped()) return {};
    const auto [pages, lost] = detail::the_recorder.close();
    std::FILE* const file = std::exchange(file_, nullptr);
    std::error_code error;
    try {
      const detail::trace_file written(file, pages, lost, began_);
      if (std::ferror(file) != 0) error = detail::os_error();
    } catch (const std::bad_alloc&) {
      error = detail::os_error(ENOMEM);
    }
    if (std::fclose(file) != 0 && !error) error = detail::os_error();
    room_.reset();
    return error;
  }

 private:
  struct free_room {
    void operator()(void* room) const noexcept { ::operator delete(room); }
  };

  std::string path_;
  std::unique_ptr<void, free_room> room_;
  std::FILE* file_ = nullptr;
  detail::nanos began_ = detail::read_clock(CLOCK_MONOTONIC);
};

}  // namespace goro
