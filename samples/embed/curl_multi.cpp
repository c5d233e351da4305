// libcurl's multi interface, with a goroutine for its event loop. libcurl says which sockets and
// which timeout to wait for, and one `select` over `readable` and `writable` does the waiting.
// It fetches from a server in the same program, on the same single processor.
#include <goro/goro.hpp>

#include <curl/curl.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

using namespace std::chrono_literals;

class fetcher {
 public:
  fetcher() {
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, &watched_);
  }

  /// `body` must live until `run` has ended.
  void add(const std::string& url, std::string& body) {
    CURL* const easy = curl_easy_init();
    curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &body);
    curl_multi_add_handle(multi_.get(), easy);
  }

  /// Gives the number of transfers that failed.
  goro::task<int> run() {
    for (int running = 1; running > 0;) {
      const event next = co_await next_event();
      curl_multi_socket_action(multi_.get(), next.socket, next.kind, &running);
    }
    int failures = 0, left = 0;
    while (const CURLMsg* const message = curl_multi_info_read(multi_.get(), &left)) {
      CURL* const easy = message->easy_handle;
      if (message->data.result != CURLE_OK) ++failures;
      curl_multi_remove_handle(multi_.get(), easy);
      curl_easy_cleanup(easy);
    }
    co_return failures;
  }

 private:
  using interests = std::map<curl_socket_t, int>;

  struct event {
    curl_socket_t socket = CURL_SOCKET_TIMEOUT;
    int kind = 0;
  };

  goro::task<event> next_event() {
    long milliseconds = 0;
    curl_multi_timeout(multi_.get(), &milliseconds);
    if (milliseconds == 0) co_return event();

    std::vector<event> events;
    std::vector<decltype(goro::readable(0))> waits;
    for (const auto& [socket, wanted] : watched_) {
      for (const int kind : {CURL_CSELECT_IN, CURL_CSELECT_OUT}) {
        if ((wanted & kind) == 0) continue;
        events.push_back({socket, kind});
        waits.push_back(kind == CURL_CSELECT_IN ? goro::readable(socket) : goro::writable(socket));
      }
    }
    const auto patience = milliseconds < 0 ? 1s : std::chrono::milliseconds(milliseconds);
    const auto chosen = co_await goro::timeout(patience, goro::select(waits));
    if (chosen.error() == std::errc::timed_out) co_return event();
    co_return events[chosen->index];
  }

  static int on_socket(CURL*, curl_socket_t socket, int wanted, void* watched, void*) {
    auto& sockets = *static_cast<interests*>(watched);
    sockets.erase(socket);
    if (wanted != CURL_POLL_REMOVE) sockets[socket] = wanted;
    return 0;
  }

  static std::size_t on_bytes(char* bytes, std::size_t, std::size_t count, void* body) {
    static_cast<std::string*>(body)->append(bytes, count);
    return count;
  }

  interests watched_;
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

/// Answers `GET /n` with n bytes, after a pause.
goro::task<> answer(goro::net::tcp_stream client) {
  goro::buffered_reader request(client);
  const std::string first = (co_await request.read_line()).value();
  for (std::string line = first; !line.empty();) line = (co_await request.read_line()).value();
  const std::string body(std::stoul(first.substr(first.find('/') + 1)), 'x');
  co_await goro::sleep(20ms);
  (co_await client.write("HTTP/1.0 200 OK\r\n\r\n" + body)).value();
}

goro::task<int> app() {
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  goro::go([listener]() -> goro::task<> {
    while (auto client = co_await listener.accept()) goro::go(answer, *client);
  });

  std::map<int, std::string> bodies{{10, ""}, {10'000, ""}, {5'000'000, ""}};
  fetcher transfers;
  for (auto& [size, body] : bodies) {
    transfers.add(fmt::format("http://{}/{}", listener.local_address().to_string(), size), body);
  }
  const int failures = co_await transfers.run();
  for (const auto& [size, body] : bodies) fmt::print("/{} gave {} bytes\n", size, body.size());
  co_return failures;
}

int main() {
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) return 1;
  const goro::defer clean_up{curl_global_cleanup};
  return goro::run({.procs = 1}, app);
}

// Output:
// /10 gave 10 bytes
// /10000 gave 10000 bytes
// /5000000 gave 5000000 bytes
