// The ways in which completion-based I/O goes wrong: races with cancellation and close, full rings,
// threads and runtimes that end, and kernels that refuse.
#include "../io/helpers.hpp"
#include "sched/process.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>

using namespace std::chrono_literals;
using goro::task;
namespace net = goro::net;

namespace {

const goro::options tiny_ring{.procs = 2, .ring_entries = 8};

/// From now on `call` fails with `error` on every thread, unless its first argument is small.
void refuse(int call, int error, unsigned allowed_below = 0) {
  std::array<sock_filter, 6> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<unsigned>(call), 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, allowed_below, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(error)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  sock_fprog program{rules.size(), rules.data()};
  EXPECT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  EXPECT_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program), 0);
}

void leave_backend_to_goro() { unsetenv("GORO_BACKEND"); }  // NOLINT(concurrency-mt-unsafe)

goro::backend backend_here() { return goro::run(goro::current_backend); }

/// Channels, timers, sockets and files, from enough goroutines to reach every P.
task<> use_everything() {
  const test::scratch_directory directory;
  const goro::chan<std::string> results;
  for (int id = 0; id < 16; ++id) {
    goro::go([results, path = directory / std::to_string(id)]() -> task<> {
      const auto link = co_await test::connect();
      EXPECT(co_await goro::write_file(path, "all is well"));
      co_await goro::sleep(1ms);
      EXPECT(co_await goro::copy(link.client, (co_await goro::file::open(path)).value()));
      std::string text = co_await test::read_some(link.server);
      co_await results.send(text);
    });
  }
  for (int id = 0; id < 16; ++id) EXPECT_EQ(co_await results.recv(), "all is well");
}

/// Raises the limit on descriptors as far as it goes, and gives how many of `wanted` that allows.
int affordable_connections(int wanted) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min(static_cast<rlim_t>(wanted), (limit.rlim_max - 200) / 2));
}

task<std::vector<test::connection>> connect_many(int count) {
  const auto listener = test::listen();
  std::vector<test::connection> links;
  while (std::ssize(links) < count) links.push_back(co_await test::connect_through(listener));
  co_return links;
}

}  // namespace

TEST_CASE("a cancelled read leaves its buffer alone and loses no byte") {
  test::run(tiny_ring, []() -> task<> {
    const auto links = co_await connect_many(20);
    const std::string text = test::pattern(static_cast<std::size_t>(test::scaled(500)));
    goro::wait_group all;
    for (const test::connection& link : links) {
      all.go([&]() -> task<> {
        for (const char& byte : text) {
          EXPECT(co_await link.client.write(std::span(&byte, 1)));
          co_await goro::sleep(50us);
        }
      });
      all.go([&]() -> task<> {
        const std::string canary(8, '\xff');
        std::array<std::string, 2> buffers{canary, canary};
        std::string received;
        for (std::size_t round = 0; received.size() < text.size(); ++round) {
          std::string& buffer = buffers[round % 2];
          const auto count = co_await goro::timeout(round % 9 * 20us, link.server.read(buffer));
          EXPECT(count || count.error() == std::errc::timed_out);
          received.append(buffer, 0, count.value_or(0U));
          buffer.replace(0, 8, canary);
          EXPECT(buffers[1 - round % 2] == canary);
        }
        EXPECT(received == text);
      });
    }
    co_await all.wait();
  });
}

TEST_CASE("cancelled accepts and opens leak no descriptor and strand no client") {
  test::run(tiny_ring, []() -> task<> {
    const int rounds = test::scaled(5000);
    const auto listener = test::listen();
    const int before = test::open_descriptors();
    goro::wait_group all;
    all.go([&]() -> task<> {
      for (int round = 0; round < rounds; ++round) {
        const auto server = (co_await net::dial(listener.local_address())).value();
        EXPECT_EQ(co_await test::read_some(server), "served");
        server.reset();
      }
    });
    all.go([&]() -> task<> {
      for (int round = 0; round < rounds; ++round) {
        const auto file = co_await goro::timeout(round % 8 * 4us, goro::file::open("/dev/null"));
        EXPECT(file || file.error() == std::errc::timed_out);
      }
    });
    for (int served = 0, round = 0; served < rounds; ++round) {
      const auto client = co_await goro::timeout(round % 8 * 10us, listener.accept());
      EXPECT(client || client.error() == std::errc::timed_out);
      if (!client) continue;
      EXPECT(co_await client->write("served"));
      ++served;
    }
    co_await all.wait();
    co_await test::until_descriptors_are(before);
  });
}

TEST_CASE("a busy P takes many queued connections in one pass over its goroutines") {
  test::run_on_1([]() -> task<> {
    static constexpr int count = 100;
    const auto listener = test::listen();
    std::vector<net::tcp_stream> streams;
    while (streams.size() < count) {
      streams.push_back((co_await net::dial(listener.local_address())).value());
    }
    std::atomic<bool> done = false;
    const auto passes = goro::spawn([&]() -> task<int> {
      int turns = 0;
      for (; !done; ++turns) co_await goro::yield();
      co_return turns;
    });
    while (streams.size() / 2 < count) streams.push_back((co_await listener.accept()).value());
    done = true;
    EXPECT(co_await passes < count);
  });
}

TEST_CASE("close ends a waiting read and accept, tells the peer and frees the port") {
  test::run_on_1_2_16([]() -> task<> {
    for (int round = 0; round < 30; ++round) {
      const auto listener = test::listen();
      const net::address where = listener.local_address();
      const auto link = co_await test::connect_through(listener);
      goro::wait_group waiters;
      for (int copy = 0; copy < 2; ++copy) {
        waiters.go([&]() -> task<> {
          EXPECT((co_await listener.accept()).error() == goro::errc::closed);
        });
        waiters.go([&]() -> task<> {
          std::array<char, 8> buffer{};
          EXPECT((co_await link.server.read(buffer)).error() == goro::errc::closed);
        });
      }
      co_await goro::sleep(round * 20us);
      const auto close_both = [&] {
        link.server.close();
        listener.close();
      };
      co_await goro::blocking(close_both);

      const auto successor = co_await test::connect_through(net::listen(where).value());
      EXPECT(co_await successor.client.write("untouched"));
      co_await waiters.wait();
      EXPECT_EQ(co_await test::read_some(link.client), test::end_of_stream);
      EXPECT_EQ(co_await test::read_some(successor.server), "untouched");
    }
  });
}

TEST_CASE("thousands of reads on an eight-entry ring each complete once") {
  test::run(tiny_ring, []() -> task<> {
    const auto links = co_await connect_many(affordable_connections(test::scaled(3000)));
    const auto doomed = goro::context().with_cancel();
    std::atomic<std::size_t> started = 0, delivered = 0;
    goro::wait_group readers;
    for (std::size_t index = 0; index < links.size(); ++index) {
      readers.go([&, index]() -> task<> {
        std::array<char, 4> buffer{};
        const goro::context limit = index % 2 == 0 ? goro::context() : goro::context(doomed);
        ++started;
        auto count = co_await goro::with(limit, links[index].server.read(buffer));
        if (index % 2 == 1 && count.error() == std::errc::operation_canceled) {
          count = co_await links[index].server.read(buffer);
        }
        delivered += count.value();
      });
    }
    co_await test::until([&] { return started == links.size(); });
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (index == links.size() / 2) doomed.cancel();
      EXPECT_EQ(send(links[index].client.native_handle(), "x", 1, 0), 1);
    }
    co_await readers.wait();
    EXPECT_EQ(delivered, links.size());
  });
}

TEST_CASE("reads outlive the thread that submitted them, and the runtime then rests") {
  test::run_on_1([]() -> task<> {
    const auto links = co_await connect_many(2);
    const auto first = goro::spawn(test::read_some<net::tcp_stream>, links[0].server);
    const auto second = goro::spawn(test::read_some<net::tcp_stream>, links[1].server);
    co_await goro::sleep(5ms);

    // This thread blocks, so it loses its P, and as a spare it ends.
    const auto submitter = static_cast<pid_t>(syscall(SYS_gettid));
    std::atomic<bool> relieved = false;
    goro::go([&] { relieved = true; });
    while (!relieved) std::this_thread::sleep_for(1ms);
    co_await test::until([=] { return !test::process::has_thread(submitter); });

    EXPECT_EQ(send(links[0].client.native_handle(), "one", 3, 0), 3);
    EXPECT_EQ(co_await first, "one");
    EXPECT(co_await test::cpu_used_in(300ms) < 60ms);
    links[1].server.close();
    EXPECT_EQ(co_await second, "<" + make_error_code(goro::errc::closed).message() + ">");
  });
}

TEST_CASE("a late cancellation never hits the next read") {
  test::run({.procs = 2}, []() -> task<> {
    const auto link = co_await test::connect();
    const goro::chan<goro::cancel_context> orders;
    goro::wait_group writer;
    writer.go([&]() -> task<> {
      while (const auto order = co_await orders.recv()) {
        EXPECT_EQ(send(link.client.native_handle(), "a", 1, 0), 1);
        order->cancel();
        EXPECT(co_await link.client.write("b"));
      }
    });
    std::array<char, 1> byte{};
    for (int round = 0; round < test::scaled(10'000); ++round) {
      const auto limit = goro::context().with_cancel();
      co_await orders.send(limit);
      const auto raced = co_await goro::with(limit, link.server.read(byte));
      if (!raced) EXPECT((co_await link.server.read(byte)) && byte[0] == 'a');
      EXPECT((co_await link.server.read(byte)) && byte[0] == 'b');
    }
    orders.close();
    co_await writer.wait();
  });
}

TEST_CASE("no way of writing to a departed peer raises SIGPIPE") {
  test::expect_success(test::run_in_child([] {
    (void)std::signal(SIGPIPE, SIG_DFL);
    goro::run({.procs = 1}, []() -> task<> {
      const auto broken = [](goro::io_result sent) {
        return sent.error() == std::errc::broken_pipe;
      };
      const auto link = co_await test::connect();
      link.client.reset();
      co_await test::read_some(link.server);
      EXPECT(broken(co_await link.server.write("x")));
      EXPECT(broken(co_await link.server.write("x", "y")));
      EXPECT(broken(co_await goro::file::adopt(dup(link.server.native_handle()))->write("x")));

      const auto ends = goro::pipe().value();
      goro::after_func(5ms, [ends] { ends.reader.close(); });
      const std::string flood(1 << 20, 'x');
      EXPECT(broken(co_await ends.writer.write(flood)));
      EXPECT(broken(co_await ends.writer.write("x")));
      (void)std::fflush(stdout);
      dup2(ends.writer.native_handle(), STDOUT_FILENO);
      EXPECT(broken(co_await goro::standard_output().write("x")));

      sigset_t blocked;
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      EXPECT_EQ(sigismember(&blocked, SIGPIPE), 0);
    });
    EXPECT(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  }));
}

TEST_CASE("running out of descriptors is an error that neither spins nor loses the client") {
  test::expect_success(test::run_in_child([] {
    goro::run({.procs = 1}, []() -> task<> {
      const auto full = [](const auto& made) {
        return made.error() == std::errc::too_many_files_open;
      };
      const auto listener = test::listen();
      const auto client = (co_await net::dial(listener.local_address())).value();
      EXPECT(co_await client.write("still here"));
      // UBSan needs a pipe the first time that it checks a type, such as this error's category.
      EXPECT(!full(co_await goro::file::open("")));
      rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit);
      const rlimit none{3, limit.rlim_max};
      setrlimit(RLIMIT_NOFILE, &none);

      EXPECT(full(co_await net::dial(listener.local_address())));
      EXPECT(full(co_await goro::file::open("/dev/null")));
      EXPECT(full(goro::pipe()));
      int tries = 0;
      for (const auto end = goro::clock::now() + 50ms; goro::clock::now() < end; ++tries) {
        EXPECT(full(co_await listener.accept()));
      }
      EXPECT(tries <= 12);

      setrlimit(RLIMIT_NOFILE, &limit);
      const auto server = (co_await listener.accept()).value();
      EXPECT_EQ(co_await test::read_some(server), "still here");
    });
  }));
}

TEST_CASE("where a seccomp filter refuses io_uring, epoll takes over and says why") {
  const std::vector<std::pair<int, int>> refusals{
      {SYS_io_uring_setup, EPERM}, {SYS_io_uring_setup, ENOSYS}, {SYS_io_uring_enter, EPERM}};
  for (const auto& refusal : refusals) {
    test::expect_success(test::run_in_child([&] {
      leave_backend_to_goro();
      refuse(refusal.first, refusal.second);
      const std::string cause = std::system_category().message(refusal.second);
      goro::run({.procs = 2}, [&]() -> task<> {
        EXPECT(goro::current_backend() == goro::backend::epoll);
        EXPECT(test::contains(goro::backend_reason(), cause));
        co_await use_everything();
      });
      EXPECT_THROWS(std::system_error, cause, goro::run({.backend = goro::backend::uring}, [] {}));
    }));
  }
}

TEST_CASE("a ring that finds no memory shrinks, or leaves its P to epoll") {
  test::expect_success(test::run_in_child([] {
    leave_backend_to_goro();
    const goro::backend usual = backend_here();
    const int descriptors = test::open_descriptors();
    rlimit locked{64 << 10, 64 << 10};
    setrlimit(RLIMIT_MEMLOCK, &locked);
    goro::run({.procs = 16}, []() -> task<> {
      co_await use_everything();
      // A goroutine that `run` abandons keeps its sockets.
      co_await test::until([] { return goro::num_goroutines() == 1; });
    });

    refuse(SYS_io_uring_setup, ENOMEM, 16);
    EXPECT(backend_here() == usual);
    goro::run({.procs = 2}, []() -> task<> {
      refuse(SYS_io_uring_setup, ENOMEM);
      goro::set_procs(3);
      EXPECT(goro::procs() == 3 && goro::current_backend() == goro::backend::epoll);
      co_await use_everything();
      co_await test::until([] { return goro::num_goroutines() == 1; });
    });
    getrlimit(RLIMIT_MEMLOCK, &locked);
    EXPECT_EQ(locked.rlim_cur, 64 << 10);
    EXPECT_EQ(test::open_descriptors(), descriptors);
  }));
}

TEST_CASE("9,000 connections are served at once, and an idle one costs under 1 KB and no CPU") {
  test::expect_success(test::run_in_child([] {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // The unused end of a huge page is no connection's.
    goro::run({.procs = 2}, []() -> task<> {
      const int count = affordable_connections(test::scaled(9000));
      const auto listener = test::listen();
      const net::address where = listener.local_address();
      std::vector<int> clients(static_cast<std::size_t>(count));
      goro::wait_group servers;
      const long before = test::process::resident_bytes();
      for (int& client : clients) {
        // Out of the servers' range, as if in another process: epoll's tables go by number.
        const int low = socket(AF_INET, SOCK_STREAM, 0);
        client = fcntl(low, F_DUPFD, count + 100);
        close(low);
        EXPECT_EQ(connect(client, where.native(), where.native_size()), 0);
        const auto peer = (co_await listener.accept()).value();
        peer.set_idle_timeout(1h);
        servers.go([peer]() -> task<> {
          std::array<char, sizeof(int)> buffer{};
          const goro::io_result got = co_await peer.read_exact(buffer);
          if (got) (co_await peer.write(buffer)).value();
        });
      }
      co_await goro::sleep(100ms);
      EXPECT(co_await test::cpu_used_in(300ms) < 60ms);
      const long each = (test::process::resident_bytes() - before) / count;
      fmt::print("{} bytes for each of {} connections\n", each, count);
      if (!test::sanitized && count == 9000) EXPECT(each < 1024);

      for (const int client : clients) EXPECT_EQ(send(client, &client, sizeof client, 0), 4);
      co_await servers.wait();
      for (const int client : clients) {
        int echoed = 0;
        EXPECT(recv(client, &echoed, sizeof echoed, MSG_WAITALL) == 4 && echoed == client);
      }
    });
  }));
}

TEST_CASE("a socket shared by two runtimes goes on working when one of them stops") {
  test::run({.procs = 2}, []() -> task<> {
    const auto link = co_await test::connect();
    for (int round = 0; round < 20; ++round) {
      const bool ours_first = round % 2 == 0;
      const goro::chan<> waiting(1), stop(1);
      std::array<char, 8> dead_buffer{};
      const auto other_runtime = [&] {
        goro::run({.procs = 1}, [&]() -> task<> {
          goro::go([&]() -> task<> { (void)co_await link.server.read(dead_buffer); });
          co_await goro::sleep(1ms);
          co_await waiting.send();
          co_await stop.recv();
        });
      };
      const auto read = [&] { return goro::spawn(test::read_some<net::tcp_stream>, link.server); };

      std::optional<goro::join_handle<std::string>> ahead;
      if (ours_first) ahead = read();
      co_await goro::sleep(1ms);
      const auto other = goro::spawn([&] { return goro::blocking(other_runtime); });
      co_await waiting.recv();
      const auto behind = read();
      co_await goro::sleep(1ms);
      if (ahead) {  // Its completion finds the other runtime's read next in line.
        EXPECT(co_await link.client.write("first"));
        const auto winner = co_await goro::select(ahead->done(), goro::sleep(1s));
        EXPECT_EQ(winner.index(), 0);
      }
      co_await stop.send();
      co_await other;

      EXPECT(co_await link.client.write("second"));
      EXPECT_EQ(co_await behind, "second");
      EXPECT_EQ(dead_buffer[0], 0);
    }
  });
}

TEST_CASE("writers in two runtimes take turns on one socket") {
  test::run({.procs = 1}, []() -> task<> {
    static constexpr std::size_t size = 100'000, rounds = 50;
    const auto link = co_await test::connect();
    const auto write = [&](char letter) -> task<> {
      const std::string block(size, letter);
      for (std::size_t round = 0; round < rounds; ++round)
        EXPECT(co_await link.client.write(block));
    };
    const auto other_runtime = [&] { goro::run({.procs = 1}, write, 'a'); };
    const auto theirs = goro::spawn([&] { return goro::blocking(other_runtime); });
    const auto ours = goro::spawn(write, 'b');
    std::string block(size, ' '), letters;
    while (letters.size() < 2 * rounds) {
      EXPECT(co_await link.server.read_exact(block));
      EXPECT(block == std::string(size, block[0]));
      letters += block[0];
    }
    EXPECT_EQ(std::ranges::count(letters, 'a'), rounds);
    co_await theirs;
    co_await ours;
  });
}
