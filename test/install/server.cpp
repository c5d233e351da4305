// What each way of installing goro must build: a server that echoes one word to its own client.
#include <goro/goro.hpp>

goro::task<> echo(goro::net::tcp_listener listener) {
  const auto client = (co_await listener.accept()).value();
  std::array<char, 4> word{};
  (co_await client.read_exact(word)).value();
  (co_await client.write(word)).value();
}

goro::task<> app() {
  const auto listener = goro::net::listen("127.0.0.1:0").value();
  goro::go(echo, listener);
  const auto server = (co_await goro::net::dial(listener.local_address())).value();
  std::string word = "goro";
  (co_await server.write(word)).value();
  word.assign(word.size(), ' ');
  (co_await server.read_exact(word)).value();
  fmt::print("{} {} {}\n", word, GORO_VERSION_STRING, GORO_VERSION);
}

int main() { goro::run(app); }
