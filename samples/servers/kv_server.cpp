// A key-value server that speaks the Redis protocol, with pipelining and publish/subscribe.
//
//   kv_server --listen 127.0.0.1:6380
//   redis-cli -p 6380 set greeting hello
#include "kv_commands.hpp"
#include "server.hpp"

namespace {

using servers::tcp_stream;

/// Replies do not hold up reading, since a client may send a whole pipeline before it reads any.
constexpr std::size_t longest_backlog = 2 * servers::kv_commands::largest_reply;
constexpr std::size_t batch_size = std::size_t{16} << 10;

struct database {
  explicit database(std::size_t most_bytes) : store(most_bytes) {}

  goro::mutex lock;
  servers::kv_store store;
};

class client {
 public:
  client(database& shared, const tcp_stream& socket)
      : lock_(shared.lock),
        in_(socket, batch_size),
        out_(socket, longest_backlog),
        commands_(shared.store, out_, replies_) {}

  /// A shutdown stops the reading. Every command that has run still gets its reply.
  goro::task<goro::result<>> serve(const goro::context& stopping) {
    const auto ending = co_await out_.deliver_during(goro::with(stopping, read_commands()));
    const auto guard = co_await goro::shield(lock_.lock());
    commands_.leave_channels();
    co_return ending;
  }

 private:
  using status = resp::parser::status;

  goro::task<goro::result<>> read_commands() {
    for (;;) {
      const goro::result<std::size_t> more = co_await in_.fill();
      // A subscriber may be silent for ever. Keep-alive probes find out whether it is still there.
      if (more.error() == std::errc::timed_out && commands_.subscribed()) continue;
      if (!more) co_return more.error();

      for (status last = status::complete; last == status::complete;) {
        last = co_await lock_.with_lock([this] { return run_batch(); });
        if (last == status::invalid) co_return std::errc::protocol_error;
        if (commands_.has_quit()) co_return {};
      }
    }
  }

  /// Runs buffered requests until there are none, or enough replies to let another client in.
  status run_batch() {
    status last = status::complete;
    while (replies_.bytes.size() < batch_size && !commands_.has_quit()) {
      last = parser_.parse(in_.buffered());
      if (last != status::complete) break;
      commands_.execute(parser_.words());
      in_.consume(parser_.size());
    }
    if (last == status::invalid) {
      replies_.error(fmt::format("ERR Protocol error: {}", parser_.error()));
    }
    out_.post(replies_.bytes);
    replies_.bytes.clear();
    if (replies_.bytes.capacity() > 4 * batch_size) replies_.bytes.shrink_to_fit();
    return last;
  }

  goro::mutex& lock_;
  goro::buffered_reader<tcp_stream> in_;
  servers::outbox out_;
  resp::parser parser_;
  resp::writer replies_;
  servers::kv_commands commands_;
};

void serve_keys(const servers::flags& flags) {
  servers::server host(flags);
  database shared(static_cast<std::size_t>(flags.positive("--max-memory-mb")) << 20);
  host.run([&](tcp_stream socket) -> goro::task<goro::result<>> {
    if (const goro::result<> set = socket.set_keepalive(host.idle()); !set) co_return set;
    client one(shared, socket);
    co_return co_await one.serve(host.stopping());
  });
}

}  // namespace

int main(int argc, char** argv) {
  return servers::main_of(argc, argv, {{"--listen", "127.0.0.1:6380"}, {"--max-memory-mb", "256"}},
                          serve_keys);
}
