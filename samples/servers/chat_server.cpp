// A chat room. A client's first line is its name, and each later one goes to everybody else.
//
//   chat_server --listen 127.0.0.1:7000
//   nc 127.0.0.1 7000
#include "outbox.hpp"
#include "server.hpp"

#include <algorithm>
#include <cctype>
#include <map>

namespace {

using servers::outbox;
using servers::tcp_stream;
using line_reader = goro::buffered_reader<tcp_stream>;

constexpr std::size_t longest_name = 32, longest_line = 4096, longest_backlog = 1 << 20;

class room {
 public:
  /// False if the name is taken.
  goro::task<bool> join(const std::string& name, outbox& member) {
    const auto guard = co_await lock_.lock();
    if (!members_.emplace(name, &member).second) co_return false;
    member.post(fmt::format("* welcome, {}: {} here\n", name, members_.size()));
    tell_others(name, fmt::format("* {} has joined\n", name));
    co_return true;
  }

  goro::task<> say(const std::string& name, std::string text) {
    // No client may send escape sequences to another's terminal.
    std::erase_if(text, [](unsigned char letter) { return std::iscntrl(letter); });
    const auto guard = co_await lock_.lock();
    tell_others(name, fmt::format("{}: {}\n", name, text));
  }

  goro::task<> leave(const std::string& name, bool quietly) {
    const auto guard = co_await lock_.lock();
    members_.erase(name);
    if (!quietly) tell_others(name, fmt::format("* {} has left\n", name));
  }

 private:
  void tell_others(const std::string& speaker, std::string_view line) {
    for (const auto& [name, member] : members_) {
      if (name != speaker) member->post(line);
    }
  }

  goro::mutex lock_;
  std::map<std::string, outbox*> members_;
};

class visitor {
 public:
  visitor(room& place, const goro::context& stopping, const tcp_stream& socket)
      : room_(place), stopping_(stopping), in_(socket), out_(socket, longest_backlog) {}

  goro::task<goro::result<>> serve() { return out_.deliver_during(visit()); }

 private:
  goro::task<goro::result<>> visit() {
    const goro::result<> ending = co_await goro::with(stopping_, talk());
    const bool closing = static_cast<bool>(stopping_.err());
    if (!name_.empty()) co_await goro::shield(room_.leave(name_, closing));
    if (closing) {
      out_.post("* the server is shutting down\n");
    } else if (ending.error() != goro::errc::eof) {
      out_.post(fmt::format("* goodbye: {}\n", ending.error().message()));
    }
    co_return ending;
  }

  /// It ends only with an error, if only the end of the stream.
  goro::task<goro::result<>> talk() {
    out_.post("* what is your name?\n");
    for (;;) {
      goro::result<std::string> line = co_await in_.read_line(longest_line);
      if (!line) co_return line.error();
      if (!name_.empty()) {
        co_await room_.say(name_, *std::move(line));
      } else if (!is_name(*line)) {
        out_.post(fmt::format("* a name is 1 to {} letters and digits\n", longest_name));
      } else if (co_await room_.join(*line, out_)) {
        name_ = *std::move(line);
      } else {
        out_.post("* that name is taken\n");
      }
    }
  }

  static bool is_name(std::string_view text) {
    return !text.empty() && text.size() <= longest_name &&
           std::ranges::all_of(text, [](unsigned char letter) { return std::isalnum(letter); });
  }

  room& room_;
  const goro::context& stopping_;
  line_reader in_;
  outbox out_;
  std::string name_;  ///< Empty until it has joined.
};

void chat(const servers::flags& flags) {
  servers::server host(flags);
  room lobby;
  host.run([&](tcp_stream socket) -> goro::task<goro::result<>> {
    visitor guest(lobby, host.stopping(), socket);
    co_return co_await guest.serve();
  });
}

}  // namespace

int main(int argc, char** argv) {
  return servers::main_of(argc, argv, {{"--listen", "127.0.0.1:7000"}, {"--idle-ms", "600000"}},
                          chat);
}
