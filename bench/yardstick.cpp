// goro's side of the comparison: `yardstick WORKLOAD PROCS [SIZE]`. go/main.go defines the work.
#include "harness.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <variant>
#include <vector>

namespace {

using namespace bench;

goro::task<> spawn(number n) {
  std::vector<char> ran(static_cast<std::size_t>(n));
  goro::wait_group group;
  group.add(n);
  for (char& flag : ran) {
    goro::go([&flag, &group] {
      flag = 1;
      group.done();
    });
  }
  co_await group.wait();
  check(std::ranges::count(ran, 1), n);
}

goro::task<> yield(number n) {
  std::atomic<number> total = 0;
  co_await together(100, [&]() -> goro::task<> {
    number turns = 0;
    for (const number each = n / 100; turns < each; ++turns) co_await goro::yield();
    total += turns;
  });
  check(total, n / 100 * 100);
}

goro::task<> relay(goro::recv_chan<number> in, goro::send_chan<number> out) {
  while (const auto value = co_await in.recv()) co_await out.send(*value + 1);
  out.close();
}

/// Sends a counter `laps` times through a chain of `length` relays.
goro::task<> circulate(number length, number laps) {
  const goro::chan<number> first;
  goro::chan<number> last = first;
  for (number i = 0; i < length; ++i) {
    const goro::chan<number> next;
    goro::go(relay, last, next);
    last = next;
  }
  number value = 0;
  for (number lap = 0; lap < laps; ++lap) {
    co_await first.send(value);
    value = (co_await last.recv()).value();
  }
  first.close();
  check(value, length * laps);
}

goro::task<> pingpong(number n) { return circulate(1, n); }
goro::task<> ring(number n) { return circulate(1000, n / 1000); }

goro::task<> count_into(goro::send_chan<number> out, number count) {
  for (number i = 0; i < count; ++i) co_await out.send(i);
}

/// What four `count_into(out, n / 4)` send in all.
number sum_of_four_counts(number n) { return 2 * (n / 4) * (n / 4 - 1); }

goro::task<> mpmc(number n) {
  const goro::chan<number> values(1024);
  goro::go([values, n]() -> goro::task<> {
    co_await together(4, [&] { return count_into(values, n / 4); });
    values.close();
  });
  std::atomic<number> total = 0;
  co_await together(4, [&]() -> goro::task<> {
    number sum = 0;
    while (const auto value = co_await values.recv()) sum += *value;
    total += sum;
  });
  check(total, sum_of_four_counts(n));
}

goro::task<> select_fan_in(number n) {
  const auto source = [n] {
    goro::chan<number> values(64);
    goro::go(count_into, values, n / 4);
    return values;
  };
  const std::array from{source(), source(), source(), source()};
  number sum = 0;
  for (number i = 0; i < n / 4 * 4; ++i) {
    const auto winner =
        co_await goro::select(from[0].recv(), from[1].recv(), from[2].recv(), from[3].recv());
    sum += std::visit([](const auto& value) { return value.value(); }, winner);
  }
  check(sum, sum_of_four_counts(n));
}

goro::task<> mutex(number n) {
  goro::mutex lock;
  number count = 0;
  co_await together(100, [&]() -> goro::task<> {
    for (number left = n / 100; left > 0; --left) {
      const auto guard = co_await lock.lock();
      ++count;
    }
  });
  check(count, n / 100 * 100);
}

goro::task<> skynet_node(goro::send_chan<number> out, number first, number size) {
  number sum = first;
  if (size > 1) {
    const goro::chan<number> children(10);
    for (number i = 0; i < 10; ++i)
      goro::go(skynet_node, children, first + i * size / 10, size / 10);
    sum = 0;
    for (int i = 0; i < 10; ++i) sum += (co_await children.recv()).value();
  }
  co_await out.send(sum);
}

goro::task<> skynet(number n) {
  const goro::chan<number> root(1);
  goro::go(skynet_node, root, 0, n);
  const auto sum = co_await root.recv();
  check(sum.value(), n * (n - 1) / 2);
}

goro::task<number> fib(number n) {
  if (n < 2) co_return n;
  const auto [left, right] = co_await goro::all(fib(n - 1), fib(n - 2));
  co_return left + right;
}

goro::task<double> fork_join(number n) {
  number want = 0;
  number next = 1;
  for (number i = 0; i < n; ++i) want = std::exchange(next, want + next);
  const auto start = goro::clock::now();
  const number got = co_await fib(n);
  check(got, want);
  co_return nanoseconds_each(start, next - 1);
}

/// A request's usual shape: a deadline that is set, waited under, and never reached.
goro::task<> timeout(number n) {
  const auto root = goro::context().with_cancel();
  co_await together(100, [&]() -> goro::task<> {
    const goro::chan<number> ask;
    const goro::chan<number> answer;
    goro::go(relay, ask, answer);
    number value = 0;
    for (number i = 0; i < n / 100; ++i) {
      const auto request = root.with_timeout(1min);
      co_await ask.send(value);
      const auto winner = co_await goro::select(answer.recv(), request.done());
      if (winner.index() == 0) value = std::get<0>(winner).value();
      request.cancel();
    }
    ask.close();
    check(value, n / 100);
  });
  root.cancel();
}

goro::task<> echo_back(goro::net::tcp_stream peer) {
  std::array<char, 4096> buffer{};
  while (const auto count = co_await peer.read(buffer)) {
    (co_await peer.write(std::span(buffer).first(*count))).value();
  }
}

goro::task<> echo(number n) {
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  goro::go([listener]() -> goro::task<> {
    for (;;) {
      auto peer = co_await listener.accept();
      goro::go(echo_back, std::move(peer).value());
    }
  });
  const auto address = listener.local_address().to_string();
  co_await together(100, [&]() -> goro::task<> {
    const auto server = (co_await goro::net::dial(address)).value();
    std::array<char, 64> out{};
    std::array<char, 64> in{};
    for (number i = 0; i < n / 100; ++i) {
      out[0] = static_cast<char>(i);
      (co_await server.write(out)).value();
      (co_await server.read_exact(in)).value();
      check(in[0], out[0]);
    }
  });
}

goro::task<double> positional_reads(number n) {
  constexpr number block_size = 4096;
  constexpr number blocks = 16384;
  struct alignas(block_size) block_buffer {  // As Go's allocator aligns it.
    std::array<unsigned char, block_size> bytes;
  };
  const auto file = (co_await goro::file::open(P_tmpdir, O_TMPFILE | O_RDWR, 0600)).value();
  std::vector<unsigned char> page(block_size);
  for (number i = 0; i < blocks; ++i) {
    page[0] = static_cast<unsigned char>(i);
    (co_await file.write(page)).value();
  }
  std::atomic<unsigned> seed = 0;
  const auto start = goro::clock::now();
  co_await together(64, [&]() -> goro::task<> {
    std::minstd_rand random(++seed);
    const auto page_aligned = std::make_unique<block_buffer>();
    auto& buffer = page_aligned->bytes;
    for (number left = n / 64; left > 0; --left) {
      const auto i = static_cast<number>(random() % blocks);
      const auto count = co_await file.read_at(buffer, i * block_size);
      check(static_cast<number>(count.value()), block_size);
      check(buffer[0], i % 256);
    }
  });
  co_return nanoseconds_each(start, n);
}

double resident_bytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) {
    throw std::runtime_error("cannot read /proc/self/statm");
  }
  return resident_pages * getpagesize();
}

goro::task<double> parked(number n) {
  const double before = resident_bytes();
  const goro::chan<number> gate;
  goro::wait_group pending;
  pending.add(n);
  for (number i = 0; i < n; ++i) {
    goro::go([&pending, &gate]() -> goro::task<> {
      pending.done();
      co_await gate.recv();
      pending.done();
    });
  }
  co_await pending.wait();
  const double after = resident_bytes();

  // The goroutines borrow `gate`, so they must have left it before this returns.
  pending.add(n);
  gate.close();
  co_await pending.wait();
  co_return (after - before) / static_cast<double>(n);
}

using stop_flag = std::shared_ptr<std::atomic<bool>>;

goro::task<> spin(stop_flag stop) {
  while (!*stop) {}
  co_return;
}

goro::task<> block(stop_flag stop) {
  while (!*stop) {
    std::this_thread::sleep_for(50ms);
    co_await goro::yield();
  }
}

/// The 99th percentile of how late a 1 ms sleep returns beside 2 x PROCS nuisances.
goro::task<double> lateness(number n, goro::task<> (*nuisance)(stop_flag)) {
  const auto stop = std::make_shared<std::atomic<bool>>(false);
  const goro::defer stop_them{[&] { *stop = true; }};
  if (nuisance != nullptr) {
    for (int i = 0; i < 2 * goro::procs(); ++i) goro::go(nuisance, stop);
  }
  std::vector<std::chrono::duration<double, std::micro>> late(static_cast<std::size_t>(n));
  for (auto& sample : late) {
    const auto start = goro::clock::now();
    co_await goro::sleep(1ms);
    sample = goro::clock::now() - start - 1ms;
  }
  std::ranges::sort(late);
  if (late.front() < 0us) throw std::runtime_error("wrong result: a sleep ended early");
  co_return late[std::max<std::size_t>(late.size() * 99 / 100, 1) - 1].count();
}

constexpr auto workloads = std::to_array<workload>({
    {"spawn", 1'000'000, "ns/op", timed<spawn>},
    {"yield", 2'000'000, "ns/op", timed<yield>},
    {"pingpong", 1'000'000, "ns/op", timed<pingpong>},
    {"ring", 2'000'000, "ns/op", timed<ring>},
    {"mpmc", 4'000'000, "ns/op", timed<mpmc>},
    {"select", 2'000'000, "ns/op", timed<select_fan_in>},
    {"mutex", 4'000'000, "ns/op", timed<mutex>},
    {"skynet", 1'000'000, "ns/op", timed<skynet>},
    {"forkjoin", 30, "ns/op", fork_join},
    {"timeout", 1'000'000, "ns/op", timed<timeout>},
    {"echo", 200'000, "ns/op", timed<echo>},
    {"pread", 500'000, "ns/op", positional_reads},
    {"parked", 1'000'000, "bytes", parked},
    {"hog", 200, "us-p99", [](number n) { return lateness(n, spin); }},
    {"blocked", 200, "us-p99", [](number n) { return lateness(n, block); }},
    {"sleep", 200, "us-p99", [](number n) { return lateness(n, nullptr); }},
});

}  // namespace

int main(int argc, char** argv) { return bench::run_one(workloads, {argv + 1, argv + argc}); }
