// One HTTP/1.1 connection, over a socket or TLS: keep-alive, pipelining and time limits.
#pragma once

#include "http_request.hpp"
#include "server.hpp"

#include <ctime>

namespace http {

struct response {
  llhttp_status_t status = HTTP_STATUS_OK;
  std::string body;
  std::string_view headers = "Content-Type: text/plain\r\n";  ///< Each line with its ending.
};

using handler = goro::task<response> (&)(request&);

inline std::string_view status_line(llhttp_status_t status) {
  switch (status) {
    case HTTP_STATUS_OK: return "200 OK";
    case HTTP_STATUS_BAD_REQUEST: return "400 Bad Request";
    case HTTP_STATUS_NOT_FOUND: return "404 Not Found";
    case HTTP_STATUS_METHOD_NOT_ALLOWED: return "405 Method Not Allowed";
    case HTTP_STATUS_REQUEST_TIMEOUT: return "408 Request Timeout";
    case HTTP_STATUS_PAYLOAD_TOO_LARGE: return "413 Content Too Large";
    case HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE: return "431 Request Header Fields Too Large";
    case HTTP_STATUS_HTTP_VERSION_NOT_SUPPORTED: return "505 HTTP Version Not Supported";
    default: return "500 Internal Server Error";
  }
}

/// The value of the Date header, which is formatted at most once a second.
class calendar {
 public:
  std::string_view now() {
    const std::time_t second = std::time(nullptr);
    if (std::exchange(second_, second) != second) {
      std::tm parts{};
      size_ = std::strftime(text_.data(), text_.size(), "%a, %d %b %Y %T GMT",
                            gmtime_r(&second, &parts));
    }
    return {text_.data(), size_};
  }

 private:
  std::time_t second_ = 0;
  std::array<char, 32> text_{};
  std::size_t size_ = 0;
};

template <class Stream>
class connection {
 public:
  connection(const Stream& stream, const servers::server& host, handler respond)
      : in_(stream), out_(stream), host_(host), respond_(respond) {}

  /// A shutdown ends the wait for a request, but one that has begun to arrive is answered.
  goro::task<goro::result<>> serve() {
    for (;; parser_.next()) {
      if (in_.buffered().empty()) {
        const auto begun = co_await goro::with(host_.stopping(), in_.fill());
        if (!begun) co_return begun.error();
      }
      parse_buffered();
      if (parser_.wants_more()) {
        const goro::result<> rest = co_await read_rest_in_time();
        if (!rest) co_return rest;
      }

      const bool refused = parser_.progress() == request_parser::stage::refused;
      const bool last = refused || !parser_.current.keep_alive || host_.stopping().err();
      if (refused) {
        append({parser_.refusal, std::string(parser_.reason) + '\n'}, last);
      } else {
        const response answer = co_await respond_(parser_.current);
        append(answer, last);
      }

      // The answers to pipelined requests go out together.
      if (last || in_.buffered().empty() || out_.buffered().size() > batch_size) {
        const goro::io_result sent = co_await out_.flush();
        if (!sent || last) co_return sent.error();
      }
    }
  }

 private:
  static constexpr std::size_t batch_size = std::size_t{16} << 10;

  void parse_buffered() {
    while (parser_.wants_more() && !in_.buffered().empty()) {
      in_.consume(parser_.feed(in_.buffered()));
    }
  }

  /// One limit covers the whole request, so that a byte now and then does not keep it alive.
  goro::task<goro::result<>> read_rest_in_time() {
    const goro::result<> rest = co_await goro::timeout(host_.idle(), read_rest());
    if (rest.error() != std::errc::timed_out) co_return rest;
    parser_.refuse(HTTP_STATUS_REQUEST_TIMEOUT, "The request took too long");
    co_return {};
  }

  goro::task<goro::result<>> read_rest() {
    while (parser_.wants_more()) {
      if (parser_.progress() == request_parser::stage::body &&
          std::exchange(parser_.current.expects_continue, false)) {
        out_.append("HTTP/1.1 100 Continue\r\n\r\n");
      }
      const goro::io_result sent = co_await out_.flush();
      if (!sent) co_return sent.error();
      const goro::result<std::size_t> more = co_await in_.fill();
      if (!more) co_return more.error();
      parse_buffered();
    }
    co_return {};
  }

  void append(const response& answer, bool last) {
    const fmt::format_int length(answer.body.size());
    for (const std::string_view part : std::initializer_list<std::string_view>{
             "HTTP/1.1 ",
             status_line(answer.status),
             "\r\n",
             answer.headers,
             "Date: ",
             calendar_.now(),
             "\r\nContent-Length: ",
             {length.data(), length.size()},
             last ? "\r\nConnection: close\r\n\r\n" : "\r\n\r\n"}) {
      out_.append(part);
    }
    if (parser_.current.method != HTTP_HEAD) out_.append(answer.body);
  }

  goro::buffered_reader<Stream> in_;
  goro::buffered_writer<Stream> out_;
  const servers::server& host_;
  handler respond_;
  request_parser parser_;
  calendar calendar_;
};

}  // namespace http
