// What the tests of sockets and files share.
#pragma once

#include "../support.hpp"

#include <dirent.h>

namespace test {

struct connection {
  goro::net::tcp_stream client, server;
};

inline goro::task<connection> connect_through(goro::net::tcp_listener listener) {
  auto client = co_await goro::net::dial(listener.local_address());
  auto server = co_await listener.accept();
  co_return connection{client.value(), server.value()};
}

inline goro::net::tcp_listener listen() { return goro::net::listen("127.0.0.1:0").value(); }

inline goro::task<connection> connect() { return connect_through(listen()); }

/// What one read gives: the bytes, or the error's message in angle brackets.
template <class Reader>
goro::task<std::string> read_some(Reader source) {
  std::array<char, 256> buffer{};
  const auto count = co_await source.read(buffer);
  if (!count) co_return '<' + count.error().message() + '>';
  co_return std::string(buffer.data(), *count);
}

inline constexpr std::string_view end_of_stream = "<end of stream>";

struct string_sink {
  goro::task<goro::io_result> write(std::span<const std::byte> bytes) {
    text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    co_return goro::io_result(bytes.size());
  }

  std::string text;
};

template <class Reader>
goro::task<std::string> read_all(Reader source) {
  string_sink sink;
  const goro::io_result copied = co_await goro::copy(sink, source);
  EXPECT_EQ(copied.value(), sink.text.size());
  co_return std::move(sink.text);
}

/// Bytes that do not repeat at any power of two, so that a misplaced block shows.
inline std::string pattern(std::size_t size) {
  std::string text;
  for (int index = 0; index < 251; ++index) text += static_cast<char>(index);
  while (text.size() < size) text += text;
  text.resize(size);
  return text;
}

/// Not those of files in /proc, since the monitor opens one now and then for a moment.
inline int open_descriptors() {
  int count = 0;
  DIR* const listing = opendir("/proc/self/fd");
  while (const dirent* const entry = readdir(listing)) {  // NOLINT(concurrency-mt-unsafe)
    std::array<char, 6> start{};
    const bool open = readlinkat(dirfd(listing), entry->d_name, start.data(), start.size()) > 0;
    if (open && std::string_view(start.data(), start.size()) != "/proc/") ++count;
  }
  closedir(listing);
  return count;
}

/// A descriptor is closed after its last completion, which may be a moment after its last use.
inline goro::task<> until_descriptors_are(int count) {
  return until([count] { return open_descriptors() == count; });
}

/// The CPU time that the process uses while this goroutine sleeps for `span`.
inline goro::task<std::chrono::milliseconds> cpu_used_in(std::chrono::milliseconds span) {
  const std::clock_t before = std::clock();
  co_await goro::sleep(span);
  co_return std::chrono::milliseconds((std::clock() - before) * 1000 / CLOCKS_PER_SEC);
}

inline void expect_success(const child_outcome& child) {
  INFO(child.output);
  CHECK(child.status == 0);
}

/// A directory that is removed with the files in it.
class scratch_directory {
 public:
  explicit scratch_directory(const std::string& parent = P_tmpdir)
      : path_(parent + "/goro-test-XXXXXX") {
    if (!mkdtemp(path_.data())) throw std::system_error(errno, std::system_category(), path_);
  }
  scratch_directory(const scratch_directory&) = delete;
  scratch_directory& operator=(const scratch_directory&) = delete;
  ~scratch_directory() {
    DIR* const listing = opendir(path_.c_str());
    while (const dirent* const entry = readdir(listing)) {  // NOLINT(concurrency-mt-unsafe)
      unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
    rmdir(path_.c_str());
  }

  std::string operator/(std::string_view name) const { return (path_ + '/').append(name); }

 private:
  std::string path_;
};

}  // namespace test
