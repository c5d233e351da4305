// The kernel's own limit on the I/O workloads: each as a bare loop on one thread, with no runtime.
//
//   floor echo|pread|blocking-pread 1 [SIZE]   prints a figure, as the yardstick does
//   floor http|set|get 1 PORT                  answers each read with a fixed reply, unparsed
#include <fmt/format.h>
#include <liburing.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <map>
#include <random>
#include <system_error>
#include <thread>
#include <vector>

namespace {

using number = std::int64_t;

template <class Result>
Result must(Result result) {
  if (result < 0) {
    throw std::system_error(result == -1 ? errno : static_cast<int>(-result),
                            std::system_category());
  }
  return result;
}

template <class Work>
double nanoseconds_each(number operations, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(operations);
}

/// A ring that never leaves its thread, which a P's must be able to do.
class ring {
 public:
  ring() {
    must(
        io_uring_queue_init(1024, &ring_, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN));
  }
  ring(const ring&) = delete;
  ring& operator=(const ring&) = delete;
  ~ring() { io_uring_queue_exit(&ring_); }

  io_uring* get() { return &ring_; }

  io_uring_sqe* entry(std::uint64_t tag) {
    io_uring_sqe* const next = io_uring_get_sqe(&ring_);
    next->user_data = tag;
    return next;
  }

  /// Submits, waits for `least` completions, and passes all that there are to `take`.
  template <class Take>
  void turn(unsigned least, Take take) {
    must(io_uring_submit_and_wait(&ring_, least));
    std::array<io_uring_cqe*, 256> done{};
    const unsigned count = io_uring_peek_batch_cqe(&ring_, done.data(), done.size());
    for (unsigned i = 0; i < count; ++i) take(*done[i]);
    io_uring_cq_advance(&ring_, count);
  }

 private:
  io_uring ring_{};
};

int tcp_socket() {
  const int fd = must(socket(AF_INET, SOCK_STREAM, 0)), on = 1;
  must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  return fd;
}

int listen_on(sockaddr_in& where) {
  const int fd = tcp_socket();
  socklen_t size = sizeof where;
  must(bind(fd, reinterpret_cast<sockaddr*>(&where), size));
  must(listen(fd, SOMAXCONN));
  must(getsockname(fd, reinterpret_cast<sockaddr*>(&where), &size));
  return fd;
}

sockaddr_in loopback(number port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
}

/// It knows when each message has arrived, so no receive ever waits.
double echo(number n) {
  constexpr unsigned connections = 100, size = 64;
  sockaddr_in where = loopback(0);
  const int listener = listen_on(where);
  std::array<std::vector<int>, 2> ends;
  for (unsigned i = 0; i < connections; ++i) {
    ends[0].push_back(tcp_socket());
    must(connect(ends[0].back(), reinterpret_cast<sockaddr*>(&where), sizeof where));
    ends[1].push_back(must(accept(listener, nullptr, nullptr)));
  }
  ring io;
  std::array<char, size> bytes{};
  return nanoseconds_each(n, [&] {
    for (std::size_t half = 0; half < static_cast<std::size_t>(2 * n / connections); ++half) {
      for (const int fd : ends[half % 2]) io_uring_prep_send(io.entry(0), fd, &bytes, size, 0);
      for (const int fd : ends[1 - half % 2]) io_uring_prep_recv(io.entry(0), fd, &bytes, size, 0);
      io.turn(2 * connections,
              [&](const io_uring_cqe& done) { must(done.res == size ? 0 : -EIO); });
    }
  });
}

/// RWF_NOWAIT is how a runtime reads inline without the risk of waiting for a disk.
double positional_reads(number n, bool may_block) {
  constexpr number block_size = 4096, blocks = 16384;
  alignas(block_size) static std::array<unsigned char, block_size> page;
  const int fd = must(open(P_tmpdir, O_TMPFILE | O_RDWR, 0600));
  for (number i = 0; i < blocks; ++i) {
    page[0] = static_cast<unsigned char>(i);
    must(write(fd, &page, block_size));
  }
  std::random_device seed;
  std::minstd_rand random(seed());
  const iovec part{&page, block_size};
  return nanoseconds_each(n, [&] {
    for (number left = n; left > 0; --left) {
      const auto i = static_cast<number>(random() % blocks);
      must(may_block ? pread(fd, &page, block_size, i * block_size)
                     : preadv2(fd, &part, 1, i * block_size, RWF_NOWAIT));
      must(page[0] == i % 256 ? 0 : -EIO);
    }
  });
}

/// One multishot receive for each connection, into shared buffers that nobody reads.
[[noreturn]] void answer(number port, std::string_view reply) {
  constexpr std::uint64_t accepted = 0, sent = 1;  // Any other tag is a descriptor that received.
  constexpr std::uint16_t buffers = 256;
  alignas(4096) static std::array<io_uring_buf, buffers> slots;
  static std::array<char, 4096> bin;
  ring io;
  io_uring_buf_reg group{};
  group.ring_addr = reinterpret_cast<std::uintptr_t>(&slots);
  group.ring_entries = buffers;
  must(io_uring_register_buf_ring(io.get(), &group, 0));
  for (io_uring_buf& slot : slots)
    slot = {reinterpret_cast<std::uintptr_t>(&bin), bin.size(), 0, 0};
  std::uint16_t& offered = slots[0].resv = buffers;  // The ring's tail.

  const auto receive = [&](int fd) {
    io_uring_sqe* const entry = io.entry(static_cast<std::uint64_t>(fd));
    io_uring_prep_recv_multishot(entry, fd, nullptr, 0, 0);
    entry->flags |= IOSQE_BUFFER_SELECT;
  };
  sockaddr_in where = loopback(port);
  io_uring_prep_multishot_accept(io.entry(accepted), listen_on(where), nullptr, nullptr, 0);
  const auto take = [&](const io_uring_cqe& done) {
    if (done.user_data == sent) return;
    if (done.user_data == accepted) return receive(must(done.res));
    const int fd = static_cast<int>(done.user_data);
    if (done.res <= 0) return void(close(fd));
    ++offered;
    io_uring_sqe* const entry = io.entry(sent);
    io_uring_prep_send(entry, fd, reply.data(), reply.size(), MSG_NOSIGNAL);
    entry->flags |= IOSQE_CQE_SKIP_SUCCESS;
    if ((done.flags & IORING_CQE_F_MORE) == 0) receive(fd);
  };
  for (;;) io.turn(1, take);
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int no_such_workload = 2;
  const std::map<std::string_view, std::string_view> replies{
      {"http", "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, World!"},
      {"set", "+OK\r\n"},
      {"get", "$3\r\nxxx\r\n"}};
  if (argc < 3 || std::string_view(argv[2]) != "1") return no_such_workload;
  const std::string_view name = argv[1];
  const number size = argc > 3 ? std::stoll(argv[3]) : name == "echo" ? 200'000 : 500'000;
  if (replies.contains(name)) answer(size, replies.at(name));
  if (name != "echo" && name != "pread" && name != "blocking-pread") return no_such_workload;

  std::thread(pause).detach();  // With one thread, the kernel would skip counting a file's users.
  const double figure = name == "echo" ? echo(size) : positional_reads(size, name != "pread");
  fmt::print("{} {:.1f} ns/op\n", name, figure);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
