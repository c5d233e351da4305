#include "../io/contestants.hpp"
#include "fixtures.hpp"

using namespace test::secure;

TEST_CASE("tls::dial verifies the host in its address and carries lines over a socket") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const auto listener = goro::net::listen("127.0.0.1:0").value();
    auto dialling =
        goro::spawn(tls::dial, listener.local_address().to_string(), both.client_config());
    const auto socket = co_await listener.accept();
    const auto server = (co_await tls::server(*socket, both.server_config())).value();
    goro::buffered_reader lines((co_await dialling).value());
    EXPECT(co_await server.write("one\ntwo\n"));
    EXPECT_EQ((co_await lines.read_line()).value(), "one");
    EXPECT_EQ((co_await lines.read_line()).value(), "two");
    EXPECT_EQ((co_await tls::dial(":1", both.client_config())).error(), goro::errc::invalid_host);
  });
}

TEST_CASE("both ends of TLS write and read at once, through buffers far smaller than the data") {
  setup both;
  both.newest_version = GENERATE(TLS1_2_VERSION, TLS1_3_VERSION);
  const std::string bytes = numbered_bytes(2 << 20);
  test::run_on_1_2_16([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    EXPECT_EQ(SSL_version(pair.client->native_handle()), both.newest_version);
    EXPECT(co_await goro::scope([&](goro::group& all) {
      for (const stream& end : {*pair.client, *pair.server}) {
        shrink_buffers(end);
        all.go(write_and_shut_down, end, bytes);
        all.go([&, end]() -> goro::task<> { EXPECT(co_await read_to_eof(end) == bytes); });
      }
    }));
  });
}

TEST_CASE("TLS writes from many goroutines are never interleaved") {
  const setup both;
  test::run_on_1_2_16([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    std::string letters = "abcdefgh", seen, block(150000, '\0');
    goro::wait_group writers;
    for (const char letter : letters) {
      writers.go([&](std::string own) -> goro::task<> { EXPECT(co_await pair.client->write(own)); },
                 std::string(block.size(), letter));
    }
    while (seen.size() < letters.size()) {
      EXPECT(co_await pair.server->read_exact(block));
      EXPECT_EQ(block.find_first_not_of(block[0]), std::string::npos);
      seen += block[0];
    }
    co_await writers.wait();
    EXPECT(std::ranges::is_permutation(seen, letters));
  });
}

TEST_CASE("a TLS client accepts only the names and addresses in the certificate") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    for (const char* host :
         std::array{"LOCALHOST", "localhost.", "a.wild.test", "127.0.0.1", "::1"}) {
      EXPECT((co_await both.connect(host)).client);
    }
    // The subject's common name is not a host name.
    for (const char* host : std::array{"other.test", "a.b.wild.test", "127.0.0.2", "leaf.test"}) {
      const ends pair = co_await both.connect(host);
      EXPECT(pair.client.error() == tls::errc::wrong_host);
      EXPECT(pair.client.error() == tls::errc::bad_certificate);
      EXPECT(pair.server.error() == tls::errc::refused_by_peer);
    }
    const std::array<std::string, 4> malformed{"", ".wild.test", std::string("localhost\0x", 11),
                                               std::string(300, 'x')};
    for (const std::string& host : malformed) {
      EXPECT_EQ((co_await both.connect(host)).client.error(), goro::errc::invalid_host);
    }
  });
}

TEST_CASE("a TLS client says why it refuses a chain, unless it is told not to verify") {
  setup both;
  const identity self_signed("self", "DNS:localhost", nullptr);
  const identity expired("old", "DNS:localhost", &both.root, -1);
  test::run_on_1([&]() -> goro::task<> {
    both.server.certificate_file = expired.file();
    const std::error_code too_old = (co_await both.connect()).client.error();
    EXPECT(too_old == tls::errc::expired_certificate);
    EXPECT(test::contains(too_old.message(), "certificate has expired"));

    both.server.certificate_file = self_signed.file();
    EXPECT((co_await both.connect()).client.error() == tls::errc::untrusted_certificate);
    both.client.insecure_skip_verify = true;
    EXPECT((co_await both.connect()).client);

    auto wires = co_await connected_wires();
    auto accepting = goro::spawn(tls::server<wire>, wires.second, both.server_config());
    const auto by_default = co_await tls::client(wires.first, "localhost");
    EXPECT(by_default.error() == tls::errc::untrusted_certificate);
    EXPECT((co_await accepting).error() == tls::errc::refused_by_peer);
  });
}

TEST_CASE("a TLS server with client roots serves only clients that they signed") {
  setup both;
  const identity stranger("stranger", "DNS:stranger", nullptr);
  both.server.client_roots_file = both.root.file();
  test::run_on_1([&]() -> goro::task<> {
    const ends anonymous = co_await both.connect();
    EXPECT(anonymous.server.error() == tls::errc::no_certificate);
    EXPECT(co_await read_error(*anonymous.client) == tls::errc::refused_by_peer);
    both.client.certificate_file = stranger.file();
    EXPECT((co_await both.connect()).server.error() == tls::errc::untrusted_certificate);
    both.client.certificate_file = both.leaf.file();
    EXPECT((co_await both.connect()).server);
  });
}

TEST_CASE("ALPN takes the server's best protocol that the client offers") {
  setup both;
  both.server.alpn = {"h2", "http/1.1"};
  test::run_on_1([&]() -> goro::task<> {
    EXPECT((co_await both.connect()).client->alpn().empty());
    both.client.alpn.emplace_back("gopher");
    const ends refused = co_await both.connect();
    EXPECT(refused.client.error() == tls::errc::refused_by_peer);
    EXPECT(test::contains(refused.server.error().message(), "no application protocol"));
    both.client.alpn.emplace_back("http/1.1");
    both.client.alpn.emplace_back("h2");
    const ends agreed = co_await both.connect();
    EXPECT_EQ(agreed.client->alpn(), "h2");
    EXPECT_EQ(agreed.server->alpn(), "h2");
  });
}

TEST_CASE("a TLS config names what is wrong with its options") {
  const setup both;
  const auto error_of = [](const tls::server_options& options) {
    return tls::server_config::make(options).error();
  };
  const std::string good = both.leaf.file();
  CHECK((error_of({.certificate_file = "/no/such.pem"}) == std::errc::no_such_file_or_directory));
  CHECK((error_of({.certificate_file = "/dev/null"}) == tls::errc::bad_certificate_file));
  CHECK((error_of({good, "/dev/null"}) == tls::errc::bad_key_file));
  CHECK((error_of({good, both.root.file()}) == tls::errc::bad_key_file));
  CHECK((error_of({good, good, "/dev/null"}) == tls::errc::bad_certificate_file));
  CHECK((error_of({.certificate_file = good, .alpn = {""}}) == tls::errc::bad_protocol_name));
  CHECK((tls::client_config::make({.roots_file = "/no/such.pem"}).error() ==
         std::errc::no_such_file_or_directory));
  CHECK(ERR_peek_error() == 0);
}

TEST_CASE("close_notify ends one direction of TLS, and an end without it is truncation") {
  setup both;
  both.newest_version = GENERATE(TLS1_2_VERSION, TLS1_3_VERSION);
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    co_await write_and_shut_down(*pair.client, "question");
    EXPECT(co_await pair.client->shutdown_write());
    EXPECT((co_await pair.client->write("more")).error() == std::errc::broken_pipe);
    EXPECT_EQ(co_await read_to_eof(*pair.server), "question");
    EXPECT_EQ(co_await read_error(*pair.server), goro::errc::eof);

    EXPECT(co_await pair.server->write("half an answer"));
    pair.server->close();
    std::string room(100, '\0');
    const goro::io_result got = co_await pair.client->read_exact(room);
    EXPECT_EQ(room.substr(0, got.count()), "half an answer");
    EXPECT(got.error() == tls::errc::truncated);
  });
}

TEST_CASE("a corrupt TLS record fails its reader for good and tells the writer") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    pair.server->transport().fault->corrupt_reads = true;
    EXPECT(co_await pair.client->write("secret"));
    const std::error_code error = co_await read_error(*pair.server);
    EXPECT(error == tls::errc::protocol_error);
    EXPECT_EQ((co_await pair.server->write("x")).error(), error);
    EXPECT(co_await read_error(*pair.client) == tls::errc::refused_by_peer);
  });
}

TEST_CASE("a TLS handshake fails with a peer that speaks something else, leaves or is silent") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    auto wires = co_await connected_wires();
    EXPECT(co_await wires.first.socket.write("GET / HTTP/1.1\r\n\r\n"));
    const auto plain = co_await tls::server(wires.second, both.server_config());
    EXPECT_EQ(plain.error().message(), "TLS protocol error: http request");

    wires = co_await connected_wires();
    const auto silent =
        co_await goro::timeout(5ms, tls::server(wires.second, both.server_config()));
    EXPECT(silent.error() == std::errc::timed_out);
    wires.first.close();
    const auto gone = co_await tls::server(wires.second, both.server_config());
    EXPECT(gone.error() == tls::errc::truncated);
  });
}

TEST_CASE("closing a TLS stream ends its waits, and a reset is the transport's error") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    auto first = goro::spawn(read_error, *pair.client);
    auto second = goro::spawn(read_error, *pair.client);
    co_await goro::sleep(1ms);
    const linger reset{1, 0};
    setsockopt(pair.client->transport().socket.native_handle(), SOL_SOCKET, SO_LINGER, &reset,
               sizeof reset);
    pair.client->close();
    EXPECT_EQ(co_await first, goro::errc::closed);
    EXPECT_EQ(co_await second, goro::errc::closed);
    EXPECT_EQ((co_await pair.client->write("x")).error(), goro::errc::closed);
    EXPECT(co_await read_error(*pair.server) == std::errc::connection_reset);
    EXPECT((co_await pair.server->write("x")).error() == std::errc::broken_pipe);
  });
}

TEST_CASE("a TLS record that a cancellation cut in two is finished by the next calls") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    pair.client->transport().fault->cancel_write_after = 10;
    const goro::io_result cut = co_await pair.client->write("whole message");
    EXPECT(cut.error() == std::errc::operation_canceled);
    EXPECT_EQ(cut.count(), 13);

    std::string room(13, '\0');
    const goro::io_result early = co_await goro::timeout(5ms, pair.server->read_exact(room));
    EXPECT(early.error() == std::errc::timed_out && early.count() == 0);
    EXPECT(co_await pair.client->write(""));
    EXPECT(co_await pair.server->read_exact(room));
    EXPECT_EQ(room, "whole message");

    const goro::cancel_context ended = goro::context().with_cancel();
    ended.cancel();
    const goro::io_result late = co_await goro::with(ended, pair.client->write("never"));
    EXPECT(late.error() == std::errc::operation_canceled && late.count() == 0);
    EXPECT(co_await pair.client->shutdown_write());
    EXPECT_EQ(co_await read_to_eof(*pair.server), "");
  });
}

TEST_CASE("TLS reads and writes that keep timing out lose and repeat no byte") {
  const setup both;
  const std::string bytes = numbered_bytes(2 << 20);
  test::run_on_1_2_16([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    shrink_buffers(*pair.client);
    shrink_buffers(*pair.server);
    // It doubles until the call gets somewhere, so that a slow machine still finishes.
    const auto next_limit = [](auto limit, bool progress) { return progress ? 10us : 2 * limit; };
    auto writing = goro::spawn([&]() -> goro::task<int> {
      int timeouts = 0;
      auto limit = 10us;
      for (std::string_view rest = bytes; !rest.empty();) {
        const goro::io_result wrote = co_await goro::timeout(limit, pair.client->write(rest));
        EXPECT(wrote || wrote.error() == std::errc::timed_out);
        timeouts += !wrote;
        rest.remove_prefix(wrote.count());
        limit = next_limit(limit, wrote.count() > 0);
      }
      EXPECT(co_await pair.client->shutdown_write());
      co_return timeouts;
    });
    std::string got(bytes.size(), '\0');
    auto limit = 10us;
    for (std::span<char> rest = got; !rest.empty();) {
      const goro::io_result read = co_await goro::timeout(limit, pair.server->read_exact(rest));
      if (!EXPECT(read || read.error() == std::errc::timed_out)) break;
      rest = rest.subspan(read.count());
      limit = next_limit(limit, read.count() > 0);
    }
    EXPECT(got == bytes);
    EXPECT_EQ(co_await read_to_eof(*pair.server), "");
    EXPECT(co_await writing > 0);
  });
}

TEST_CASE("a TLS writer gets past a handshake message that its reader has only half of") {
  setup both;
  // A session ticket holds the client's certificate, which makes it longer than one record.
  both.server.client_roots_file = both.root.file();
  both.client.certificate_file = both.leaf.file();
  both.longest_record = 512;
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    co_await send_ticket_now(*pair.server);
    pair.client->transport().fault->longest_read = 16;
    auto reading = goro::spawn(read_to_eof, *pair.client);
    const std::string bytes = numbered_bytes(200);
    for (const char& byte : bytes) EXPECT(co_await pair.client->write(std::span(&byte, 1)));
    EXPECT(co_await pair.client->shutdown_write());
    EXPECT_EQ(co_await read_to_eof(*pair.server), bytes);
    co_await write_and_shut_down(*pair.server, "done");
    EXPECT_EQ(co_await reading, "done");
  });
}

TEST_CASE("TLS goes on through a key update, and a reader alone refuses renegotiation") {
  setup both;
  test::run_on_1([&]() -> goro::task<> {
    const ends modern = co_await both.connect();
    EXPECT(SSL_key_update(modern.client->native_handle(), SSL_KEY_UPDATE_REQUESTED));
    co_await write_and_shut_down(*modern.client, "new keys");
    EXPECT_EQ(co_await read_to_eof(*modern.server), "new keys");
    co_await write_and_shut_down(*modern.server, "mine too");
    EXPECT_EQ(co_await read_to_eof(*modern.client), "mine too");

    both.newest_version = TLS1_2_VERSION;
    const ends old = co_await both.connect();
    SSL_clear_options(old.client->native_handle(), SSL_OP_NO_RENEGOTIATION);
    EXPECT(SSL_renegotiate(old.client->native_handle()));
    auto serving = goro::spawn(read_error, *old.server);
    EXPECT(test::contains((co_await read_error(*old.client)).message(), "no renegotiation"));
    EXPECT(co_await serving == tls::errc::refused_by_peer);
  });
}

TEST_CASE("a TLS client that writes and closes without reading loses nothing to session tickets") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const std::string bytes = numbered_bytes(200 << 10);
    // It all fits in the client's socket, and most is still there at the close.
    const auto upload = [&](auto client, const wire& near, const wire& far) -> goro::task<> {
      goro::detail::set_option(near.socket.native_handle(), SOL_SOCKET, SO_SNDBUF, 1 << 20);
      goro::detail::set_option(far.socket.native_handle(), SOL_SOCKET, SO_RCVBUF, 32 << 10);
      const goro::io_result wrote = co_await client.write(bytes);
      const goro::result<> ended = co_await client.shutdown_write();
      EXPECT(wrote && ended);
      client.close();
    };
    const ends pair = co_await both.connect();  // A `wire` does not discard its input.
    co_await upload(*pair.client, pair.client->transport(), pair.server->transport());
    EXPECT(co_await read_to_eof(*pair.server) == bytes);

    const auto wires = co_await connected_wires();
    auto accepting = goro::spawn(tls::server<wire>, wires.second, both.server_config());
    const auto client = co_await tls::client(wires.first.socket, "localhost", both.client_config());
    const auto eager = co_await accepting;
    co_await send_ticket_now(*eager);
    co_await upload(*client, wires.first, wires.second);
    EXPECT(co_await read_to_eof(*eager) == bytes);
  });
}

TEST_CASE("a TLS server's session ticket comes with its first data") {
  const setup both;
  test::run_on_1([&]() -> goro::task<> {
    const ends pair = co_await both.connect();
    co_await write_and_shut_down(*pair.server, "hello");
    EXPECT_EQ(co_await read_to_eof(*pair.client), "hello");
    EXPECT(SSL_SESSION_has_ticket(SSL_get0_session(pair.client->native_handle())));
  });
}

// Named, since GCC warns of a frame that holds a type from an unnamed namespace.
namespace tls_kinds {

struct tls_link : io_kinds::link<tls::stream<goro::memory_stream>> {
  static constexpr int rounds = 24;
  static constexpr std::size_t more_than_it_holds = 100'000;
  static constexpr bool counts_only_what_is_sent = false;

  goro::task<> open() {
    static const test::trusting_pair configs;
    const auto ends = goro::memory_stream_pair(16'384);
    auto accepting = tls::server(ends.first, configs.server);
    auto connecting = tls::client(ends.second, "localhost", configs.client);
    const auto both = co_await goro::all(std::move(accepting), std::move(connecting));
    writer = std::get<0>(both).value();
    reader = std::get<1>(both).value();
  }
  goro::task<> finish() const { (void)co_await writer->shutdown_write(); }
};

}  // namespace tls_kinds

TEST_CASE("no TLS read or write loses a byte to cancel, deadline or close") {
  test::race<io_kinds::reading<tls_kinds::tls_link>>("read");
  test::race<io_kinds::writing<tls_kinds::tls_link>>("write");
}
