// What the manual's examples take as given, in a namespace for each page. See check_docs.py.

#include <goro/goro.hpp>

#include <asio/ip/tcp.hpp>

#include <numeric>

using namespace std::chrono_literals;

namespace compilers_page {
struct job {
  int id;
  std::string text;
};
extern goro::chan<job> jobs;
std::string read_text();
int parse(const std::string& input);
}  // namespace compilers_page

namespace debugging_page {
goro::task<> look_up(goro::send_chan<int> answer);
goro::task<> consume(goro::recv_chan<int> jobs);
goro::task<> heartbeat();
}  // namespace debugging_page

namespace embedding_page {
struct callback_library {
  void start(std::function<void(int)> callback);
};
extern callback_library library;
extern std::string path;
extern asio::ip::tcp::socket socket;
extern asio::mutable_buffer buffer;
goro::task<> serve(goro::net::tcp_listener from);
goro::task<int> count_lines(std::string name);
void report(int lines);
extern goro::net::tcp_listener listener;
}  // namespace embedding_page

namespace goroutines_page {
struct account {
  goro::task<> deposit(int amount);
};
extern std::shared_ptr<account> shared;
goro::task<> greet(const std::string& name);
}  // namespace goroutines_page

namespace io_page {
extern goro::net::tcp_stream stream;
}  // namespace io_page
