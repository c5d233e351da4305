// Every kind of I/O, as an entry in the race that contest.hpp runs.
#pragma once

#include "../sync/contest.hpp"
#include "helpers.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace io_kinds {

using namespace std::chrono_literals;
using goro::task;
using test::kind;
using test::waiters;

struct listening : kind {
  static constexpr int rounds = 48;
  task<goro::result<goro::net::tcp_stream>> dial() const {
    return goro::shield(goro::net::dial(address));
  }

  goro::net::tcp_listener listener = goro::net::listen("127.0.0.1:0").value();
  goro::net::address address = listener.local_address();
};

struct accepting : listening {
  auto wait(int) const { return listener.accept(); }
  void ended(int waiter, const goro::result<goro::net::tcp_stream>& outcome) {
    if (outcome) served.at(waiter) = *outcome;
  }
  task<> supply() {
    const auto client = co_await dial();
    if (client) clients.at(supplies++) = *client;
  }
  void close() const { listener.close(); }

  /// Every client is either greeted or dropped. One whose descriptor leaked would be neither.
  task<> audit(int succeeded) {
    close();
    for (const auto& stream : served) {
      if (stream) (co_await stream->write("!")).value();
    }
    std::array<char, 1> greeting{};
    for (int i = 0; i < supplies; ++i) {
      // The kernel may drop a handshake that meets the close, and says so only when written to.
      (void)co_await clients.at(i)->write("?");
      if (co_await clients.at(i)->read(greeting)) ++effects;
    }
    EXPECT_EQ(effects, succeeded);
  }

  std::array<std::optional<goro::net::tcp_stream>, waiters> served, clients;
};

/// A dial that gives up leaves no connection open.
struct dialing : listening {
  auto wait(int) const { return goro::net::dial(address); }
  void ended(int waiter, const goro::result<goro::net::tcp_stream>& outcome) {
    if (outcome) clients.at(waiter) = *outcome;
  }
  task<> audit(int succeeded) {
    for (const auto& stream : clients) {
      if (stream) (co_await stream->write("!")).value();
    }
    std::array<char, 1> greeting{};
    for (;;) {
      const auto queued = co_await goro::select(listener.readable(), goro::otherwise);
      if (queued.index() == 1 && effects == succeeded) break;
      const auto server = (co_await listener.accept()).value();
      if (co_await server.read(greeting)) ++effects;
    }
  }

  std::array<std::optional<goro::net::tcp_stream>, waiters> clients;
};

struct resolving : kind {
  static constexpr int rounds = 48;
  static auto wait(int) {
    return goro::net::resolve("mock.test", [](const std::string&) -> goro::detail::address_list {
      std::this_thread::sleep_for(20us);
      return std::vector{goro::net::address().with_port(7)};
    });
  }
  void ended(int, const auto& outcome) { effects += outcome && outcome->front().port() == 7; }
};

/// The signal is one that is ignored once the set has stopped.
struct awaiting_a_signal : kind {
  auto wait(int) const { return set.recv(); }
  task<> supply() {
    ++supplies;
    EXPECT_EQ(raise(SIGWINCH), 0);
    co_return;
  }
  void close() {
    stopped = true;
    set.stop();
  }
  task<> audit(int succeeded) const {
    EXPECT(succeeded == supplies || (stopped && succeeded == supplies - 1));
    co_return;
  }

  goro::signal_set set{SIGWINCH};
  bool stopped = false;
};

/// Bytes that go from `writer` to `reader`. Each kind of link adds `open()`.
template <class Reader, class Writer = Reader>
struct link : kind {
  static constexpr int rounds = 48;
  static constexpr std::size_t more_than_it_holds = 400'000;
  static constexpr bool counts_only_what_is_sent = true;

  auto read(std::span<char> room) const { return reader->read(room); }
  auto write(std::span<const char> bytes) const { return writer->write(bytes); }

  /// Lets the reader come to an end.
  task<> finish() const {
    writer->close();
    co_return;
  }

  std::optional<Reader> reader;
  std::optional<Writer> writer;
};

struct tcp_link : link<goro::net::tcp_stream> {
  task<> open() {
    const test::connection made = co_await test::connect();
    reader = made.server;
    writer = made.client;
    EXPECT(writer->set_option(SOL_SOCKET, SO_SNDBUF, 65'536));
  }
};

struct unix_link : link<goro::net::unix_stream> {
  task<> open() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    reader = goro::net::unix_stream::adopt(ends[0]).value();
    writer = goro::net::unix_stream::adopt(ends[1]).value();
    co_return;
  }
};

struct udp_link : link<goro::net::udp_socket> {
  task<> open() {
    reader = goro::net::listen_udp("127.0.0.1:0").value();
    writer = (co_await goro::net::dial_udp(reader->local_address().to_string())).value();
  }
  auto read(std::span<char> room) const { return reader->recv_from(room); }
  auto write(std::span<const char> bytes) const { return writer->send(bytes); }

  /// An empty datagram reads as an end.
  task<> finish() const { (void)co_await writer->send(""); }
};

struct pipe_link : link<goro::pipe_reader, goro::pipe_writer> {
  static constexpr std::size_t more_than_it_holds = 100'000;
  task<> open() {
    const goro::pipe_ends ends = goro::pipe().value();
    reader = ends.reader;
    writer = ends.writer;
    co_return;
  }
};

/// A pipe that blocks, as a standard stream may be.
struct fifo_link : link<goro::file> {
  static constexpr std::size_t more_than_it_holds = 100'000;
  task<> open() {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    reader = goro::file::adopt(ends[0]).value();
    writer = goro::file::adopt(ends[1]).value();
    co_return;
  }
};

struct memory_link : link<goro::memory_stream> {
  static constexpr std::size_t more_than_it_holds = 20'000;
  task<> open() {
    std::tie(reader, writer) = goro::memory_stream_pair();
    co_return;
  }
};

template <class Link>
struct polling : Link {
  auto wait(int) const { return this->reader->readable(); }
  void ended(int, const goro::result<>& outcome) { this->effects += outcome && this->supplies > 0; }
  task<> supply() {
    ++this->supplies;
    (void)co_await this->writer->write("!");
  }
  void close() const { this->reader->close(); }
};

/// It has no close, since the descriptor is its owner's until the wait has ended.
struct polling_a_foreign_pipe : pipe_link {
  auto wait(int) const { return goro::readable(reader->native_handle()); }
  void ended(int, const goro::result<>& outcome) { effects += outcome && supplies > 0; }
  task<> supply() {
    ++supplies;
    (void)co_await writer->write("!");
  }
};

struct awaiting_room : pipe_link {
  task<> open() {
    co_await pipe_link::open();
    while (::write(writer->native_handle(), page.data(), page.size()) > 0) {}
  }
  auto wait(int) const { return writer->writable(); }
  void ended(int, const goro::result<>& outcome) { effects += outcome && supplies > 0; }
  task<> supply() {
    if (is_first_supply()) (void)co_await reader->read(page);
  }
  void close() const { writer->close(); }

  std::string page = std::string(65'536, ' ');
};

/// Each byte that is sent is a different bit.
template <class Link>
struct reading : Link {
  static constexpr bool has_descriptor = requires(Link ends) { dup(ends.reader->native_handle()); };

  task<> open() {
    co_await Link::open();
    if constexpr (has_descriptor) spare = dup(this->reader->native_handle());
  }
  auto wait(int waiter) { return this->read(std::span(&buffers.at(waiter), 1)); }
  void ended(int waiter, const auto& outcome) {
    if (outcome) note(buffers.at(waiter));
    buffers.at(waiter) = 0;  // A late write by the kernel would show.
  }
  void note(char bit) { EXPECT(bit != 0 && (received.fetch_or(bit) & bit) == 0); }
  task<> supply() {
    const std::array byte{static_cast<char>(1 << this->supplies++)};
    const goro::io_result wrote = co_await goro::shield(this->write(byte));
    if (wrote.count() == 1) sent |= byte[0];
  }
  void close() {
    closed = true;
    this->reader->close();
  }

  /// What a closed link still holds can be read only through a spare descriptor.
  task<> audit(int) {
    co_await this->finish();
    std::array<char, 1> byte{};
    if constexpr (has_descriptor) {
      const goro::file rest = goro::file::adopt(spare).value();
      while (co_await rest.read(byte)) note(byte[0]);
    } else {
      while (co_await this->read(byte)) note(byte[0]);
    }
    EXPECT(received == sent || (closed && !has_descriptor && (received & ~sent) == 0));
    EXPECT_EQ(std::ranges::count(buffers, 0), waiters);
  }

  int spare = -1;
  bool closed = false;
  std::array<char, waiters> buffers{};
  std::atomic<int> sent = 0, received = 0;
};

struct sending_datagrams : udp_link {
  auto wait(int) const { return writer->send("!"); }
  void close() const { writer->close(); }
  task<> audit(int succeeded) {
    (co_await reader->send_to("", reader->local_address())).value();
    std::array<char, 1> byte{};
    for (;;) {
      const goro::net::datagram got = (co_await reader->recv_from(byte)).value();
      if (got.size == 0) break;
      ++effects;
    }
    EXPECT_EQ(effects, succeeded);
  }
};

/// Each waiter has a letter of its own, which it writes `Size` times in one call.
template <std::size_t Size>
struct letters {
  static std::span<const char> of(int waiter) {
    static const std::array<std::string, waiters> texts{
        std::string(Size, 'a'), std::string(Size, 'b'), std::string(Size, 'c')};
    return texts.at(waiter);
  }
  void report(int waiter, const goro::io_result& outcome) {
    EXPECT(!outcome || outcome.count() == Size);
    reported.at(waiter) = outcome.count();
  }

  /// Reads to the end or to a cancellation.
  template <class Reader>
  task<> drain(const Reader& from) {
    std::string chunk(65'536, '\0');
    while (const goro::result<std::size_t> count = co_await from.read(chunk)) {
      chunk[*count] = '\0';
      for (const char* at = chunk.data(); *at != '\0';) {
        const std::size_t run = std::strspn(at, std::string(1, *at).c_str());
        EXPECT(std::exchange(last, *at) == *at || arrived.at(*at - 'a') == 0);  // No interleaving.
        arrived.at(*at - 'a') += run;
        at += run;
      }
    }
  }

  std::array<std::size_t, waiters> reported{}, arrived{};
  char last = 0;
};

template <class Link>
struct writing : Link {
  static constexpr int rounds = 24;

  auto wait(int waiter) const { return this->write(text.of(waiter)); }
  void ended(int waiter, const goro::io_result& outcome) { text.report(waiter, outcome); }
  task<> supply() {
    if (this->is_first_supply()) co_await text.drain(*this->reader);
  }
  void close() {
    closed = true;
    this->writer->close();
  }
  task<> audit(int) {
    co_await goro::all(this->finish(), text.drain(*this->reader));
    const bool cut_off = closed && !Link::counts_only_what_is_sent;
    EXPECT(cut_off ? std::ranges::equal(text.arrived, text.reported, std::less_equal())
                   : text.arrived == text.reported);
  }

  letters<Link::more_than_it_holds> text;
  bool closed = false;
};

/// A file in memory, with transfers too large to be made inline.
struct on_a_file : kind {
  static constexpr int rounds = 24;
  static constexpr std::size_t size = 300'000;

  task<> open() {
    const std::string path = "/proc/self/fd/" + std::to_string(backing.native_handle());
    file = (co_await goro::file::open(path, O_RDWR)).value();
  }
  void close() const { file->close(); }

  goro::file backing = goro::file::adopt(memfd_create("race", MFD_CLOEXEC)).value();
  std::optional<goro::file> file;
  letters<size> text;
};

struct writing_a_file : on_a_file {
  auto wait(int waiter) const { return file->write(text.of(waiter)); }
  void ended(int waiter, const goro::io_result& outcome) { text.report(waiter, outcome); }
  task<> audit(int) {
    co_await text.drain(backing);
    EXPECT(text.arrived == text.reported);
  }
};

/// The readers take turns, so between them they have the first letters, each once.
struct reading_a_file : on_a_file {
  task<> open() {
    for (int i = 0; i < waiters; ++i) (co_await backing.write(text.of(i))).value();
    co_await on_a_file::open();
  }
  auto wait(int waiter) { return file->read_exact(buffers.at(waiter) = std::string(size, ' ')); }
  void ended(int waiter, const goro::io_result& outcome) {
    const std::string& got = buffers.at(waiter);
    EXPECT_EQ(outcome.count(), outcome ? size : 0);
    EXPECT(got == std::string(size, outcome ? got[0] : ' '));
    if (outcome) effects |= 1 << (got[0] - 'a');
  }
  task<> audit(int succeeded) const { return kind::audit((1 << succeeded) - 1); }

  std::array<std::string, waiters> buffers;
};

}  // namespace io_kinds
