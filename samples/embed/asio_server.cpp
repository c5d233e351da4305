// Goroutines inside an Asio server. The program keeps its io_context and its accept loop, and gives
// each connection to a goroutine, which awaits Beast and shares the computing among more of them.
#include <goro/asio.hpp>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include <charconv>
#include <string>

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;

goro::task<long> sum(long first, long last) {
  if (last - first < 1000) co_return (first + last) * (last - first + 1) / 2;
  const long middle = (first + last) / 2;
  const auto halves = co_await goro::all(sum(first, middle), sum(middle + 1, last));
  co_return std::get<0>(halves) + std::get<1>(halves);
}

/// Answers `GET /n` with the sum of the numbers up to n.
goro::task<> serve(tcp::socket socket) {
  boost::beast::flat_buffer buffer;
  for (;;) {
    http::request<http::string_body> request;
    if (!co_await http::async_read(socket, buffer, request, goro::use_task)) break;

    http::response<http::string_body> response(http::status::ok, request.version());
    const std::string_view target(request.target().data(), request.target().size());
    int last = 0;
    std::from_chars(target.data() + 1, target.data() + target.size(), last);
    if (last > 0) {
      response.body() = fmt::format("{}\n", co_await sum(1, last));
    } else {
      response.result(http::status::bad_request);
    }
    response.prepare_payload();
    if (!co_await http::async_write(socket, response, goro::use_task)) break;
    if (!request.keep_alive()) break;
  }
}

void accept_next(tcp::acceptor& acceptor, goro::runtime& goroutines) {
  acceptor.async_accept([&](boost::system::error_code error, tcp::socket socket) {
    if (error == asio::error::operation_aborted) return;
    if (!error) goroutines.go(serve, std::move(socket));
    accept_next(acceptor, goroutines);
  });
}

goro::task<> client(unsigned short port) {
  for (const int last : {100, 1'000'000}) {
    const auto server = (co_await goro::net::dial(fmt::format("127.0.0.1:{}", port))).value();
    (co_await server.write(fmt::format("GET /{} HTTP/1.0\r\n\r\n", last))).value();
    goro::buffered_reader reply(server);
    std::string body;
    while (auto line = co_await reply.read_line()) body = *line;
    fmt::print("the sum up to {} is {}\n", last, body);
  }
}

int main() {
  asio::io_context io;
  tcp::acceptor acceptor(io, {asio::ip::address_v4::loopback(), 0});
  goro::runtime goroutines;  // After what they use, so that they end first.
  accept_next(acceptor, goroutines);
  goroutines.spawn(client, acceptor.local_endpoint().port()).on_done([&] {
    asio::post(io, [&] { acceptor.close(); });
  });
  io.run();
}

// Output:
// the sum up to 100 is 5050
// the sum up to 1000000 is 500000500000
