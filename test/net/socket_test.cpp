// Sockets and names as a program uses them.
#include "../io/helpers.hpp"

using namespace std::chrono_literals;
using goro::task;
namespace net = goro::net;

namespace {

using addresses = goro::result<std::vector<net::address>>;

bool has_ipv6() { return net::listen("[::1]:0").has_value(); }

std::string at_port_of(const auto& socket, std::string_view host) {
  return fmt::format("{}:{}", host, socket.local_address().port());
}

addresses hosts(std::initializer_list<std::string_view> numbers) {
  std::vector<net::address> list;
  for (const auto number : numbers) list.push_back(*net::address::from_numbers(number, 0));
  return list;
}

/// More than loopback's buffers hold, so that a write has to wait.
constexpr std::size_t large = 16 << 20;

}  // namespace

TEST_CASE("each of many TCP clients gets its own bytes back") {
  test::run_on_1_2_16([]() -> task<> {
    const auto listener = test::listen();
    goro::wait_group all;
    for (int id = 0; id < 50; ++id) {
      all.go([&]() -> task<> {
        const auto peer = (co_await listener.accept()).value();
        EXPECT(co_await goro::copy(peer, peer));
      });
      all.go([&, id]() -> task<> {
        const auto server = (co_await net::dial(at_port_of(listener, "127.0.0.1"))).value();
        for (int round = 0; round < 20; ++round) {
          const std::string sent = fmt::format("{}/{}", id, round);
          std::string back(sent.size(), ' ');
          EXPECT_EQ((co_await server.write(sent)).value(), sent.size());
          EXPECT(co_await server.read_exact(back));
          EXPECT_EQ(back, sent);
        }
      });
    }
    co_await all.wait();
  });
}

TEST_CASE("a half-closed connection ends one way and goes on the other") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    EXPECT(link.client.remote_address() == link.server.local_address());
    EXPECT_EQ((co_await link.client.write("abc")).value(), 3);
    EXPECT(link.client.shutdown_write());
    std::array<char, 8> buffer{};
    const goro::io_result cut = co_await link.server.read_exact(buffer);
    EXPECT(cut.error() == goro::errc::eof && cut.count() == 3);
    EXPECT_EQ(co_await test::read_some(link.server), test::end_of_stream);
    EXPECT(co_await link.server.write("reply"));
    EXPECT_EQ(co_await test::read_some(link.client), "reply");

    const std::span<char> nothing;
    EXPECT_EQ((co_await link.server.write(nothing)).value(), 0);
    EXPECT((co_await link.client.read(nothing)).error() == std::errc::invalid_argument);
  });
}

TEST_CASE("large writes from several goroutines arrive whole") {
  test::run_on_1_2_16([]() -> task<> {
    static constexpr std::size_t each = large / 8;
    const auto link = co_await test::connect();
    goro::wait_group writers;
    for (const char letter : {'a', 'b', 'c', 'd'}) {
      writers.go([&link, letter]() -> task<> {
        const std::string half(each / 2, letter), whole = half + half;
        if (letter < 'c') {
          EXPECT_EQ((co_await link.client.write(whole)).value(), each);
        } else {
          EXPECT_EQ((co_await link.client.write(half, half)).value(), each);
        }
      });
    }
    std::string block(each, ' '), letters;
    while (letters.size() < 4) {
      EXPECT(co_await link.server.read_exact(block));
      EXPECT(block == std::string(each, block[0]));
      letters += block[0];
    }
    co_await writers.wait();
    std::ranges::sort(letters);
    EXPECT_EQ(letters, "abcd");
  });
}

TEST_CASE("a vectored write takes empty parts, and more parts than one system call does") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    const std::string text = test::pattern(std::size_t{3001} * 3000);
    std::vector<std::string_view> parts(2000);
    for (std::size_t at = 0; at < text.size(); at += 3001) {
      parts.push_back(std::string_view(text).substr(at, 3001));
      parts.emplace_back();
    }
    const auto received = goro::spawn(test::read_all<net::tcp_stream>, link.server);
    EXPECT_EQ((co_await link.client.write("", "")).value(), 0);
    EXPECT_EQ((co_await goro::timeout(1min, link.client.write("a", "", "bc"))).value(), 3);
    EXPECT_EQ((co_await link.client.write(parts)).value(), text.size());
    link.client.close();
    EXPECT(co_await received == "abc" + text);
  });
}

TEST_CASE("an address is read and written as in Go") {
  for (const std::string text : {"127.0.0.1:80", "[::1]:65535", "[fe80::1%1]:0"}) {
    CHECK(fmt::format("{}", net::address::parse(text).value()) == text);
  }
  CHECK(net::address::parse("[::ffff:127.0.0.1]:1")->to_string() == "127.0.0.1:1");
  CHECK(!net::address::from_numbers(std::string_view("127.0.0.1\0x", 11), 80));
}

TEST_CASE("a malformed address gives an error that names the bad part") {
  test::run_on_1([]() -> task<> {
    using enum goro::errc;
    const std::vector<std::pair<std::string_view, goro::errc>> cases{
        {"", missing_port},
        {"127.0.0.1", missing_port},
        {"127.0.0.1:", missing_port},
        {"[::1]", missing_port},
        {"127.0.0.1:65536", invalid_port},
        {":-1", invalid_port},
        {":80x", invalid_port},
        {"::1:80", invalid_host},
        {"127.0.0.256:80", invalid_host},
        {"[::x]:80", invalid_host},
        {"[::%]:80", invalid_host},
        {"http://a:80", invalid_host},
        {"a b:80", invalid_host}};
    for (const auto& entry : cases) {
      const std::error_code wanted = entry.second;
      EXPECT_EQ(net::listen(entry.first).error(), wanted);
      EXPECT_EQ(net::listen_udp(entry.first).error(), wanted);
      EXPECT_EQ((co_await net::dial(entry.first)).error(), wanted);
    }
    EXPECT((co_await net::resolve("")).error() == invalid_host);
  });
}

TEST_CASE("a port in use and a refused connection say so") {
  test::run_on_1([]() -> task<> {
    const auto listener = test::listen();
    const net::address where = listener.local_address();
    EXPECT(net::listen(where).error() == std::errc::address_in_use);
    listener.close();
    EXPECT((co_await net::dial(where)).error() == std::errc::connection_refused);
  });
}

TEST_CASE("a listener with no host takes IPv4 and IPv6") {
  test::run_on_1([]() -> task<> {
    const auto listener = net::listen(":0").value();
    for (const std::string_view host : {"127.0.0.1", has_ipv6() ? "[::1]" : "127.0.0.1"}) {
      const auto client = (co_await net::dial(at_port_of(listener, host))).value();
      const auto server = (co_await listener.accept()).value();
      EXPECT_EQ(server.remote_address().to_string(), at_port_of(client, host));
    }
  });
}

TEST_CASE("a reset reaches a waiting reader and a waiting writer as an error") {
  test::run_on_1_2_16([]() -> task<> {
    const auto reading = co_await test::connect(), writing = co_await test::connect();
    goro::after_func(5ms, [=] {
      reading.client.reset();
      writing.client.reset();
    });
    const auto read = goro::spawn(test::read_some<net::tcp_stream>, reading.server);
    const std::string flood(large, 'x');
    const std::error_code error = (co_await writing.server.write(flood)).error();
    EXPECT(error == std::errc::connection_reset || error == std::errc::broken_pipe);
    EXPECT_EQ(co_await read, "<Connection reset by peer>");
  });
}

TEST_CASE("an idle timeout ends waits on a silent peer, and loses nothing") {
  test::run_on_1_2_16([]() -> task<> {
    const auto link = co_await test::connect();
    link.server.set_idle_timeout(1h);
    EXPECT(co_await link.client.write("a"));
    EXPECT_EQ(co_await test::read_some(link.server), "a");

    link.server.set_idle_timeout(10ms);
    const auto start = goro::clock::now();
    std::array<char, 1> byte{};
    EXPECT((co_await link.server.read(byte)).error() == std::errc::timed_out);
    EXPECT((co_await link.server.readable()).error() == std::errc::timed_out);
    EXPECT(goro::clock::now() - start >= 20ms);

    const std::string text = test::pattern(large);
    const goro::io_result stuck = co_await link.server.write(text);
    EXPECT(stuck.error() == std::errc::timed_out);
    link.server.close();
    EXPECT(co_await test::read_all(link.client) == text.substr(0, stuck.count()));
  });
}

TEST_CASE("a slow peer is not idle, for the read in progress or the one behind it") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    link.server.set_idle_timeout(500ms);
    goro::wait_group readers;
    for (int reader = 0; reader < 2; ++reader) {
      readers.go([&]() -> task<> {
        std::array<char, 30> buffer{};
        EXPECT(co_await link.server.read_exact(buffer));
      });
    }
    for (int sent = 0; sent < 60; ++sent) {
      if (sent < 30) co_await goro::sleep(20ms);
      EXPECT(co_await link.client.write("x"));
    }
    co_await readers.wait();
  });
}

TEST_CASE("readable is a case of select, and takes nothing") {
  test::run_on_1_2_16([]() -> task<> {
    const auto link = co_await test::connect();
    EXPECT_EQ((co_await goro::select(link.server.readable(), goro::sleep(1ms))).index(), 1);
    goro::go([link]() -> task<> { EXPECT(co_await link.client.write("late")); });
    EXPECT_EQ((co_await goro::select(link.server.readable(), goro::sleep(1h))).index(), 0);
    EXPECT_EQ(co_await test::read_some(link.server), "late");
    goro::after_func(1ms, [link] { link.server.close(); });
    EXPECT((co_await link.server.readable()).error() == goro::errc::closed);
  });
}

TEST_CASE("options reach the socket") {
  test::run_on_1([]() -> task<> {
    const auto link = co_await test::connect();
    const auto option = [&](int level, int name) {
      int value = -1;
      socklen_t size = sizeof value;
      getsockopt(link.server.native_handle(), level, name, &value, &size);
      return value;
    };
    EXPECT_EQ(option(IPPROTO_TCP, TCP_NODELAY), 1);
    EXPECT(link.server.set_nodelay(false) && option(IPPROTO_TCP, TCP_NODELAY) == 0);
    EXPECT(link.server.set_keepalive(2500ms) && option(SOL_SOCKET, SO_KEEPALIVE) == 1);
    EXPECT_EQ(option(IPPROTO_TCP, TCP_KEEPIDLE), 3);
    EXPECT(link.server.set_keepalive(0s) && option(SOL_SOCKET, SO_KEEPALIVE) == 0);
    link.server.close();
    EXPECT(link.server.set_nodelay(true).error() == goro::errc::closed);
  });
}

TEST_CASE("only the right kind of descriptor is adopted, and a shared listener survives close") {
  test::run_on_1([]() -> task<> {
    const auto original = test::listen();
    const int copy = dup(original.native_handle());
    EXPECT(net::tcp_stream::adopt(-1).error() == std::errc::bad_file_descriptor);
    EXPECT(net::tcp_stream::adopt(copy).error() == std::errc::wrong_protocol_type);
    EXPECT(net::udp_socket::adopt(copy).error() == std::errc::wrong_protocol_type);
    EXPECT(net::unix_listener::adopt(copy).error() == std::errc::address_family_not_supported);

    const auto adopted = net::tcp_listener::adopt(copy).value();
    const auto link = co_await test::connect_through(adopted);
    const auto twin = net::tcp_stream::adopt(dup(link.client.native_handle())).value();
    EXPECT(co_await twin.write("hello"));
    EXPECT_EQ(co_await test::read_some(link.server), "hello");

    goro::go([adopted] { adopted.close(); });
    EXPECT((co_await adopted.accept()).error() == goro::errc::closed);
    co_await test::connect_through(original);
  });
}

TEST_CASE("UDP keeps each datagram's bounds and sender") {
  test::run_on_1_2_16([]() -> task<> {
    const auto server = net::listen_udp(":0").value();
    std::array<char, 4> buffer{};
    EXPECT((co_await goro::timeout(1ms, server.recv_from(buffer))).error() == std::errc::timed_out);
    for (const std::string_view host : {"127.0.0.1", has_ipv6() ? "[::1]" : "127.0.0.1"}) {
      const auto client = (co_await net::dial_udp(at_port_of(server, host))).value();
      for (const std::string_view sent : {"ab", "", "too long"}) {
        EXPECT_EQ((co_await client.send(sent)).value(), sent.size());
        const net::datagram got = (co_await server.recv_from(buffer)).value();
        EXPECT_EQ(std::string_view(buffer.data(), got.size), sent.substr(0, 4));
        EXPECT(got.truncated == (sent.size() > 4) && got.from == client.local_address());
        EXPECT(co_await server.send_to("ack", got.from));
        EXPECT_EQ((co_await client.recv_from(buffer))->size, 3);
      }
    }
  });
}

TEST_CASE("UDP reports a datagram that is too large, and a port where nobody listens") {
  test::run_on_1([]() -> task<> {
    const auto server = net::listen_udp("127.0.0.1:0").value();
    const auto client = net::listen_udp("127.0.0.1:0").value();
    EXPECT(net::listen_udp(server.local_address()).error() == std::errc::address_in_use);
    EXPECT(client.connect(server.local_address()));
    std::string buffer(70'000, 'x');
    EXPECT((co_await client.send(buffer)).error() == std::errc::message_size);
    server.close();
    EXPECT(co_await client.send("anyone?"));
    EXPECT((co_await client.recv_from(buffer)).error() == std::errc::connection_refused);
  });
}

TEST_CASE("Unix sockets work by path and by abstract name, and leave no file") {
  test::run_on_1([]() -> task<> {
    const test::scratch_directory directory;
    for (const std::string& path : {directory / "socket", '@' + directory / "abstract"}) {
      const auto listener = net::listen_unix(path).value();
      EXPECT(net::listen_unix(path).error() == std::errc::address_in_use);
      const auto client = (co_await net::dial_unix(path)).value();
      const auto server = (co_await listener.accept()).value();
      EXPECT(co_await client.write("one ", "two"));
      EXPECT(client.shutdown_write());
      EXPECT_EQ(co_await test::read_all(server), "one two");
    }
    const auto gone = co_await net::dial_unix(directory / "socket");
    EXPECT(gone.error() == std::errc::no_such_file_or_directory);
    EXPECT(net::listen_unix(std::string(200, 'x')).error() == std::errc::filename_too_long);
    EXPECT(net::listen_unix("").error() == std::errc::invalid_argument);
  });
}

TEST_CASE("a Unix dial waits for room in a full queue") {
  test::run_on_1([]() -> task<> {
    const test::scratch_directory directory;
    const std::string path = directory / "socket";
    const auto listener = net::listen_unix(path).value();
    listen(listener.native_handle(), 0);
    const auto first = (co_await net::dial_unix(path)).value();
    EXPECT((co_await goro::timeout(10ms, net::dial_unix(path))).error() == std::errc::timed_out);
    goro::after_func(5ms, [listener]() -> task<> { EXPECT(co_await listener.accept()); });
    EXPECT(co_await net::dial_unix(path));
  });
}

TEST_CASE("localhost is resolved by the system") {
  test::run_on_1([]() -> task<> {
    const auto found = (co_await net::resolve("localhost")).value();
    EXPECT(std::ranges::count(found, std::string("127.0.0.1"), &net::address::host) == 1);
    const auto listener = net::listen("localhost:0").value();
    EXPECT(co_await net::dial(at_port_of(listener, "localhost")));
  });
}

TEST_CASE("dial goes past an address that refuses and one that does not answer") {
  test::run_on_1([]() -> task<> {
    const auto good = net::listen("127.0.0.3:0").value();
    const auto deaf = net::listen(at_port_of(good, "127.0.0.2")).value();
    listen(deaf.native_handle(), 0);
    const auto filler = (co_await net::dial(deaf.local_address())).value();
    co_await goro::sleep(5ms);

    const std::string peer = at_port_of(good, "mock.test");
    const net::resolver three = [](const std::string&) {
      return hosts({"127.0.0.4", "127.0.0.2", "127.0.0.3"});
    };
    const auto stream = co_await goro::timeout(1s, net::dial(peer, three));
    EXPECT(stream->remote_address() == good.local_address());

    const int descriptors = test::open_descriptors();
    const auto cut = co_await goro::timeout(5ms, net::dial(deaf.local_address()));
    EXPECT(cut.error() == std::errc::timed_out);
    co_await test::until([=] { return test::open_descriptors() <= descriptors; });

    const net::resolver none = [](const std::string&) { return hosts({}); };
    EXPECT_EQ((co_await net::dial(peer, none)).error().value(), EAI_NONAME);
    const net::resolver broken = [](const std::string&) -> addresses { throw std::bad_cast(); };
    EXPECT_THROWS(std::bad_cast, "", co_await net::dial(peer, broken));
  });
}

TEST_CASE("lookups run side by side") {
  static constexpr int lookups = 8;
  static std::atomic<int> inside;
  test::run_on_1([]() -> task<> {
    goro::wait_group all;
    for (int index = 0; index < lookups; ++index) {
      all.go([]() -> task<> {
        const net::resolver meet = [](const std::string&) {
          for (++inside; inside < lookups;) std::this_thread::sleep_for(1ms);
          return hosts({"127.0.0.9"});
        };
        EXPECT_EQ((co_await net::resolve("mock.test", meet))->front().host(), "127.0.0.9");
      });
    }
    co_await all.wait();
  });
}

TEST_CASE("a stalled lookup holds up neither its cancellation nor the end of main") {
  static std::atomic<bool> may_answer;
  static std::atomic<int> asked, answered;
  const net::resolver stall = [](const std::string& name) {
    for (++asked; !may_answer;) std::this_thread::sleep_for(1ms);
    if (name == "a-name-too-long-for-a-small-string.test") ++answered;
    return hosts({"127.0.0.1"});
  };
  test::run_on_1([stall]() -> task<> {
    const std::string peer = "a-name-too-long-for-a-small-string.test:1";
    goro::go([=]() -> task<> { (void)co_await net::dial(peer, stall); });
    while (asked < 2) {
      EXPECT((co_await goro::timeout(50ms, net::dial(peer, stall))).error() ==
             std::errc::timed_out);
    }
  });
  CHECK(answered == 0);
  may_answer = true;
  const test::watchdog guard;
  while (answered < asked) std::this_thread::sleep_for(1ms);
}
