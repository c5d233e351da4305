// HTTP/1.1 requests, parsed by llhttp and held to size limits. It does no I/O.
#pragma once

#include <llhttp.h>
#include <strings.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace http {

struct request {
  struct field {
    std::string name, value;
  };

  /// The first header of that name, in any case, or null.
  [[nodiscard]] const std::string* header(const char* name) const {
    const auto found = std::ranges::find_if(
        headers, [&](const field& each) { return strcasecmp(each.name.c_str(), name) == 0; });
    return found == headers.end() ? nullptr : &found->value;
  }

  [[nodiscard]] std::string_view path() const {
    return std::string_view(target).substr(0, target.find('?'));
  }

  llhttp_method_t method = HTTP_GET;
  std::string target;
  std::vector<field> headers;
  std::string body;
  bool keep_alive = false;
  bool expects_continue = false;
};

class request_parser {
 public:
  static constexpr std::size_t largest_head = std::size_t{16} << 10, most_headers = 100;
  static constexpr std::size_t largest_body = std::size_t{1} << 20;

  enum class stage : std::uint8_t { head, body, complete, refused };

  request_parser() {
    llhttp_init(&parser_, HTTP_REQUEST, &callbacks());
    parser_.data = this;
  }
  request_parser(const request_parser&) = delete;
  request_parser& operator=(const request_parser&) = delete;

  /// Takes bytes up to the end of one request at most, and gives their count.
  std::size_t feed(std::string_view input) {
    // The second limit bounds what a chunked body spends on framing and trailers.
    const std::size_t limit = stage_ == stage::head ? largest_head : 2 * largest_body;
    input = input.substr(0, limit - taken_);
    const llhttp_errno_t outcome = llhttp_execute(&parser_, input.data(), input.size());
    if (outcome == HPE_PAUSED) {
      return static_cast<std::size_t>(llhttp_get_error_pos(&parser_) - input.data());
    }
    taken_ += input.size();
    if (outcome != HPE_OK) {
      refuse(HTTP_STATUS_BAD_REQUEST, llhttp_get_error_reason(&parser_));
    } else if (stage_ == stage::head && taken_ == largest_head) {
      refuse(HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "The head is too large");
    } else if (taken_ == 2 * largest_body) {
      refuse_body();
    }
    return input.size();
  }

  /// After a complete request, gets ready for the next.
  void next() {
    llhttp_resume(&parser_);
    current.method = HTTP_GET;
    current.target.clear();
    current.headers.clear();
    std::string().swap(current.body);
    stage_ = stage::head;
    taken_ = 0;
  }

  /// The first refusal stands. It gives what a callback returns to stop the parser.
  int refuse(llhttp_status_t status, const char* why) {
    if (std::exchange(stage_, stage::refused) != stage::refused) {
      refusal = status;
      reason = why;
    }
    return -1;
  }

  [[nodiscard]] stage progress() const { return stage_; }
  [[nodiscard]] bool wants_more() const { return stage_ < stage::complete; }

  request current;
  llhttp_status_t refusal = HTTP_STATUS_OK;
  const char* reason = "";

 private:
  int refuse_body() { return refuse(HTTP_STATUS_PAYLOAD_TOO_LARGE, "The body is too large"); }

  int on_target(std::string_view part) {
    current.target += part;
    return 0;
  }

  // Trailers come through these too, and are dropped: they must not pass for headers.
  int on_name(std::string_view part) {
    if (stage_ != stage::head) return 0;
    if (!std::exchange(in_name_, true)) {
      if (current.headers.size() == most_headers) {
        return refuse(HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "There are too many headers");
      }
      current.headers.emplace_back();
    }
    current.headers.back().name += part;
    return 0;
  }

  int on_name_end() {
    const bool named = std::exchange(in_name_, false) && !current.headers.back().name.empty();
    return named || stage_ != stage::head ? 0
                                          : refuse(HTTP_STATUS_BAD_REQUEST, "Empty header name");
  }

  int on_value(std::string_view part) {
    if (stage_ == stage::head) current.headers.back().value += part;
    return 0;
  }

  int on_head_end() {
    stage_ = stage::body;
    parser_.upgrade = 0;  // A server may ignore an offer to switch protocols.
    current.method = static_cast<llhttp_method_t>(parser_.method);
    if (parser_.http_major != 1) {
      return refuse(HTTP_STATUS_HTTP_VERSION_NOT_SUPPORTED, "This server speaks HTTP/1.1");
    }
    const bool modern = parser_.http_minor > 0;
    if (modern && !current.header("Host")) return refuse(HTTP_STATUS_BAD_REQUEST, "Missing Host");
    if (parser_.content_length > largest_body) return refuse_body();
    current.keep_alive = modern && llhttp_should_keep_alive(&parser_);
    const std::string* const expect = current.header("Expect");
    current.expects_continue = modern && expect && strcasecmp(expect->c_str(), "100-continue") == 0;
    return 0;
  }

  int on_body(std::string_view part) {
    if (current.body.size() + part.size() > largest_body) return refuse_body();
    current.body += part;
    return 0;
  }

  int on_end() {
    stage_ = stage::complete;
    return HPE_PAUSED;
  }

  template <int (request_parser::*Handler)()>
  static int event(llhttp_t* parser) noexcept {
    return (static_cast<request_parser*>(parser->data)->*Handler)();
  }

  template <int (request_parser::*Handler)(std::string_view)>
  static int text(llhttp_t* parser, const char* start, std::size_t size) noexcept {
    return (static_cast<request_parser*>(parser->data)->*Handler)({start, size});
  }

  static const llhttp_settings_t& callbacks() {
    static const llhttp_settings_t table = [] {
      llhttp_settings_t made{};
      made.on_url = text<&request_parser::on_target>;
      made.on_header_field = text<&request_parser::on_name>;
      made.on_header_field_complete = event<&request_parser::on_name_end>;
      made.on_header_value = text<&request_parser::on_value>;
      made.on_headers_complete = event<&request_parser::on_head_end>;
      made.on_body = text<&request_parser::on_body>;
      made.on_message_complete = event<&request_parser::on_end>;
      return made;
    }();
    return table;
  }

  llhttp_t parser_{};
  stage stage_ = stage::head;
  std::size_t taken_ = 0;  ///< Bytes of this request so far.
  bool in_name_ = false;
};

}  // namespace http
