// Files, pipes, the standard streams and other libraries' descriptors.
#include "helpers.hpp"

#include <termios.h>

using namespace std::chrono_literals;
using goro::file;
using goro::task;

namespace {

/// Blocking descriptors, as another library or a parent process would have made them.
struct plain_pair {
  enum kind : std::uint8_t { pipe, socket, terminal };

  explicit plain_pair(kind wanted) {
    std::array<int, 2> ends{};
    if (wanted == pipe) {
      EXPECT_EQ(::pipe(ends.data()), 0);
    } else if (wanted == socket) {
      EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    } else {
      ends[1] = posix_openpt(O_RDWR | O_NOCTTY);
      EXPECT_EQ(unlockpt(ends[1]), 0);
      ends[0] = open(ptsname(ends[1]), O_RDWR | O_NOCTTY);  // NOLINT(concurrency-mt-unsafe)
      termios raw{};
      cfmakeraw(&raw);
      EXPECT_EQ(tcsetattr(ends[0], TCSANOW, &raw), 0);
    }
    out = ends[0];
    in = ends[1];
  }

  int out, in;
};

bool blocks(int fd) { return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

}  // namespace

TEST_CASE("a file is written, synced, sized and read") {
  test::run_on_1([]() -> task<> {
    const test::scratch_directory directory;
    const std::string path = directory / "file";
    const auto out = (co_await file::open(path, file::mode::create_new, 0600)).value();
    EXPECT_EQ((co_await out.write("hello ")).value(), 6);
    EXPECT(co_await out.write_at("J", 0));
    EXPECT(co_await out.write("world"));
    EXPECT(co_await out.sync());
    EXPECT_EQ((co_await out.size()).value(), 11);

    const auto tail = (co_await file::open(path, file::mode::append)).value();
    EXPECT(co_await tail.write("!"));
    const auto in = (co_await file::open(path)).value();
    std::string buffer(8, ' ');
    EXPECT_EQ((co_await in.read_at(buffer, 9)).value(), 3);
    EXPECT_EQ(buffer, "ld!     ");
    EXPECT((co_await in.read_at(buffer, 12)).error() == goro::errc::eof);
    EXPECT(co_await in.read_exact(buffer));
    EXPECT_EQ(buffer, "Jello wo");
    EXPECT_EQ(co_await test::read_some(in), "rld!");
    EXPECT_EQ(co_await test::read_some(in), test::end_of_stream);

    EXPECT(co_await goro::write_file(path, "short"));
    EXPECT_EQ((co_await goro::read_file(path)).value(), "short");
  });
}

TEST_CASE("read_file reads to the end whatever the size claims, up to its limit") {
  test::run_on_1([]() -> task<> {
    EXPECT(test::contains((co_await goro::read_file("/proc/self/maps")).value(), "[stack]"));
    EXPECT_EQ((co_await goro::read_file("/dev/null")).value(), "");
    EXPECT((co_await goro::read_file("/dev/zero", 100'000)).error() == std::errc::file_too_large);

    const std::string text = test::pattern(20 << 20);
    for (const char* const parent : {P_tmpdir, "/dev/shm"}) {
      const test::scratch_directory directory(parent);
      EXPECT(co_await goro::write_file(directory / "large", text));
      EXPECT((co_await goro::read_file(directory / "large", text.size())).value() == text);
    }
  });
}

TEST_CASE("a bad path, a bad call and a full disk each name their cause") {
  test::run_on_1([]() -> task<> {
    using enum std::errc;
    const test::scratch_directory directory;
    const std::string path = directory / "file", with_nul = path + '\0';
    EXPECT((co_await goro::read_file(path)).error() == no_such_file_or_directory);
    EXPECT((co_await goro::read_file(directory / ".")).error() == is_a_directory);
    EXPECT((co_await goro::write_file(with_nul, "x")).error() == invalid_argument);
    EXPECT((co_await goro::write_file("/dev/full", "x")).error() == no_space_on_device);
    EXPECT(co_await goro::write_file(path, "x"));
    EXPECT((co_await file::open(path, file::mode::create_new)).error() == file_exists);

    const auto in = (co_await file::open(path)).value();
    std::array<char, 1> byte{};
    EXPECT((co_await in.write("x")).error() == bad_file_descriptor);
    EXPECT((co_await in.read_at(byte, -1)).error() == invalid_argument);
    EXPECT((co_await in.read_at(byte, UINT64_MAX)).error() == invalid_argument);
    EXPECT((co_await goro::timeout(0s, in.read(byte))).error() == timed_out);
    in.close();
    EXPECT((co_await in.read(byte)).error() == goro::errc::closed);
    EXPECT((co_await in.sync()).error() == goro::errc::closed);
    EXPECT(file::adopt(-1).error() == bad_file_descriptor);
  });
}

TEST_CASE("a write that runs out of room says how far it got") {
  test::expect_success(test::run_in_child([] {
    goro::run([]() -> task<> {
      const test::scratch_directory directory;
      const auto out = (co_await file::open(directory / "file", file::mode::write)).value();
      (void)std::signal(SIGXFSZ, SIG_IGN);
      const rlimit limit{10'000, 10'000};
      setrlimit(RLIMIT_FSIZE, &limit);
      const std::string text(30'000, 'x');
      const goro::io_result written = co_await out.write(text);
      EXPECT(written.error() == std::errc::file_too_large && written.count() == 10'000);
    });
  }));
}

TEST_CASE("many positional reads at once get the right bytes, cached or not") {
  test::run_on_1_2_16([]() -> task<> {
    static constexpr std::size_t block = 10'000, readers = 200;
    const test::scratch_directory directory;
    const std::string text = test::pattern(block * readers);
    const auto data = (co_await file::open(directory / "file", file::mode::read_write)).value();
    EXPECT(co_await data.write(text));
    EXPECT(co_await data.sync());
    posix_fadvise(data.native_handle(), 0, 0, POSIX_FADV_DONTNEED);
    goro::wait_group all;
    for (std::size_t index = 0; index < 2 * readers; ++index) {
      all.go([&, offset = index * 7 % readers * block]() -> task<> {
        std::string buffer(block, ' ');
        EXPECT_EQ((co_await data.read_at(buffer, offset)).value(), block);
        EXPECT(buffer == text.substr(offset, block));
      });
    }
    co_await all.wait();
  });
}

TEST_CASE("writes to one file from many goroutines all land, until it is closed") {
  test::run_on_1_2_16([]() -> task<> {
    const test::scratch_directory directory;
    const int descriptors = test::open_descriptors();
    const auto out = (co_await file::open(directory / "log", file::mode::write)).value();
    std::atomic<std::size_t> lines = 0;
    goro::wait_group writers;
    for (int writer = 0; writer < 8; ++writer) {
      writers.go([&]() -> task<> {
        goro::io_result written;
        while ((written = co_await out.write("a line\n"))) ++lines;
        EXPECT(written.error() == goro::errc::closed && written.count() == 0);
      });
    }
    co_await test::until([&] { return lines > 200; });
    out.close();
    co_await writers.wait();
    EXPECT_EQ((co_await goro::read_file(directory / "log"))->size(), 7 * lines);
    EXPECT_EQ(test::open_descriptors(), descriptors);
  });
}

TEST_CASE("a loop of cached reads lets other goroutines run") {
  test::run_on_1([]() -> task<> {
    const auto program = (co_await file::open("/proc/self/exe")).value();
    std::atomic<bool> ran = false;
    goro::after_func(1ms, [&] { ran = true; });
    std::string magic(3, ' ');
    while (!ran) EXPECT((co_await program.read_at(magic, 1)) && magic == "ELF");
  });
}

TEST_CASE("a pipe carries more than it holds, and then ends") {
  test::run_on_1_2_16([]() -> task<> {
    const auto ends = goro::pipe().value();
    const std::string text = test::pattern(1 << 20);
    std::array<char, 1> byte{};
    EXPECT((co_await goro::timeout(1ms, ends.reader.read(byte))).error() == std::errc::timed_out);
    const auto received = goro::spawn(test::read_all<goro::pipe_reader>, ends.reader);
    EXPECT(co_await ends.writer.write(text));
    ends.writer.close();
    EXPECT(co_await received == text);
  });
}

TEST_CASE("each end of a FIFO waits for the other, and can be cancelled or closed") {
  test::run_on_1([]() -> task<> {
    const test::scratch_directory directory;
    const std::string path = directory / "fifo", text = test::pattern(200'000);
    EXPECT_EQ(mkfifo(path.c_str(), 0600), 0);
    const int descriptors = test::open_descriptors();
    EXPECT((co_await goro::timeout(10ms, goro::write_file(path, "x"))).error() ==
           std::errc::timed_out);
    EXPECT((co_await goro::timeout(10ms, goro::read_file(path))).error() == std::errc::timed_out);
    co_await test::until_descriptors_are(descriptors);  // Or the next writer may meet that reader.

    const auto received = goro::spawn([&] { return goro::read_file(path); });
    EXPECT(co_await goro::write_file(path, text));
    EXPECT((co_await received).value() == text);

    const auto in = (co_await file::open(path)).value();
    goro::after_func(1ms, [in] { in.close(); });
    std::array<char, 1> byte{};
    EXPECT((co_await in.read(byte)).error() == goro::errc::closed);
  });
}

TEST_CASE("the standard streams may be pipes, sockets or terminals, and keep their flags") {
  test::expect_success(test::run_in_child([] {
    for (const auto kind : {plain_pair::pipe, plain_pair::socket, plain_pair::terminal}) {
      const plain_pair ends(kind);
      dup2(ends.out, STDIN_FILENO);
      dup2(ends.in, STDOUT_FILENO);
      goro::run({.procs = 1}, []() -> task<> {
        const std::string text = test::pattern(500'000);
        std::string received(text.size(), ' ');
        const auto quiet = co_await goro::timeout(5ms, goro::standard_input().read(received));
        EXPECT(quiet.error() == std::errc::timed_out);

        const auto writer = goro::spawn([&] { return goro::standard_output().write(text); });
        EXPECT(co_await goro::standard_input().read_exact(received));
        EXPECT(co_await writer);
        EXPECT(received == text);

        goro::standard_input().close();
        goro::go(test::read_some<file>, goro::standard_input());  // Main does not wait for it.
        co_await goro::sleep(1ms);
      });
      EXPECT(blocks(STDIN_FILENO) && blocks(STDOUT_FILENO));
    }
  }));
}

TEST_CASE("the standard streams may be a file, whose position they share") {
  test::expect_success(test::run_in_child([] {
    goro::run({.procs = 4}, []() -> task<> {
      const test::scratch_directory directory;
      const std::string path = directory / "file";
      dup2(open(path.c_str(), O_WRONLY | O_CREAT, 0600), STDOUT_FILENO);
      EXPECT_EQ(write(STDOUT_FILENO, "1", 1), 1);
      goro::wait_group writers;
      for (int writer = 0; writer < 100; ++writer) {
        writers.go([]() -> task<> { EXPECT(co_await goro::standard_output().write("2")); });
      }
      co_await writers.wait();
      dup2(open(path.c_str(), O_RDONLY), STDIN_FILENO);
      EXPECT_EQ(co_await test::read_all(goro::standard_input()), '1' + std::string(100, '2'));
    });
  }));
}

TEST_CASE("another library's descriptor is waited on, and stays its own") {
  test::run_on_1_2_16([]() -> task<> {
    const int descriptors = test::open_descriptors();
    for (int round = 0; round < 20; ++round) {
      const plain_pair ends(plain_pair::socket);
      EXPECT(co_await goro::writable(ends.in));
      for (int again = 0; again < 2; ++again) {
        EXPECT_EQ((co_await goro::select(goro::readable(ends.out), goro::sleep(100us))).index(), 1);
        const auto writer = goro::spawn([&] { return write(ends.in, "x", 1); });
        EXPECT(co_await goro::readable(ends.out));
        char byte = 0;
        EXPECT(read(ends.out, &byte, 1) == 1 && co_await writer == 1);
      }
      EXPECT((co_await goro::timeout(100us, goro::readable(ends.out))).error() ==
             std::errc::timed_out);
      EXPECT(blocks(ends.out));
      EXPECT_EQ(close(ends.out), 0);
      EXPECT(co_await goro::readable(ends.in));  // The cancelled wait does not keep its peer open.
      EXPECT_EQ(close(ends.in), 0);
    }
    EXPECT((co_await goro::readable(-1)).error() == std::errc::bad_file_descriptor);
    co_await test::until_descriptors_are(descriptors);
  });
}
