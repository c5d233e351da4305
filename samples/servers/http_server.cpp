// An HTTP/1.1 server, over TLS if it is given a certificate.
//
//   http_server --listen 127.0.0.1:8080
//   http_server --listen 127.0.0.1:8443 --certificate cert.pem --key key.pem
//   curl --data hello http://127.0.0.1:8080/echo
#include <goro/tls.hpp>

#include "http_connection.hpp"

namespace {

using servers::tcp_stream;

goro::task<http::response> respond(http::request& request) {
  if (request.path() == "/") {
    if (request.method != HTTP_GET && request.method != HTTP_HEAD) {
      co_return {HTTP_STATUS_METHOD_NOT_ALLOWED, "", "Allow: GET, HEAD\r\n"};
    }
    co_return {HTTP_STATUS_OK, "Hello, World!"};
  }
  if (request.path() == "/echo") {
    if (request.method != HTTP_POST)
      co_return {HTTP_STATUS_METHOD_NOT_ALLOWED, "", "Allow: POST\r\n"};
    co_return {HTTP_STATUS_OK, std::move(request.body),
               "Content-Type: application/octet-stream\r\n"};
  }
  co_return {HTTP_STATUS_NOT_FOUND, "There is no such page\n"};
}

template <class Stream>
goro::task<goro::result<>> serve(Stream stream, const servers::server& host) {
  http::connection<Stream> connection(stream, host, respond);
  co_return co_await connection.serve();
}

goro::task<goro::result<>> serve_tls(tcp_stream socket, const servers::server& host,
                                     const goro::tls::server_config& config) {
  const auto stream = co_await goro::timeout(host.idle(), goro::tls::server(socket, config));
  if (!stream) co_return stream.error();
  const goro::result<> served = co_await serve(*stream, host);
  (void)co_await goro::timeout(std::chrono::seconds(1), stream->shutdown_write());
  // HTTP marks the end of each message itself, and so many clients leave without a close_notify.
  co_return served.error() == goro::tls::errc::truncated ? goro::result<>() : served;
}

void serve_http(const servers::flags& flags) {
  servers::server host(flags);
  const goro::tls::server_options options{.certificate_file = flags.text("--certificate"),
                                          .key_file = flags.text("--key"),
                                          .alpn = {"http/1.1"}};
  if (options.certificate_file.empty()) {
    if (!options.key_file.empty()) throw std::invalid_argument("--key needs --certificate");
    return host.run([&](tcp_stream socket) { return serve(std::move(socket), host); });
  }
  const auto config = goro::tls::server_config::make(options);
  if (!config) throw std::system_error(config.error(), "cannot load --certificate and --key");
  host.run([&](tcp_stream socket) { return serve_tls(std::move(socket), host, *config); });
}

}  // namespace

int main(int argc, char** argv) {
  return servers::main_of(argc, argv,
                          {{"--listen", "127.0.0.1:8080"}, {"--certificate", ""}, {"--key", ""}},
                          serve_http);
}
