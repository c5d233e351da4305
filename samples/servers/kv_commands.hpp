// The commands of one of the key-value server's clients. The caller locks the store.
#pragma once

#include "kv_store.hpp"
#include "resp.hpp"

#include <algorithm>
#include <cctype>
#include <set>

namespace servers {

class kv_commands {
 public:
  using words = std::span<const std::string_view>;

  static constexpr std::size_t largest_reply = std::size_t{16} << 20;

  /// Published messages go to `out`. Replies go to `replies`, which the caller posts there before
  /// it unlocks the store, so that no message can come before its subscription's reply.
  kv_commands(kv_store& store, outbox& out, resp::writer& replies)
      : store_(store), out_(out), reply_(replies) {}

  void execute(words request) {
    if (request.empty()) return;
    const words arguments = request.subspan(1);
    const command* const found = look_up(request[0]);
    if (!found) {
      reply_.error(fmt::format("ERR unknown command '{}'", printable(request[0])));
    } else if (arguments.size() < found->fewest || arguments.size() > found->most) {
      wrong_count(found->name);
    } else if (subscribed() && found->kind != use::any_time) {
      reply_.error("ERR only SUBSCRIBE, UNSUBSCRIBE, PING and QUIT are allowed while subscribed");
    } else if (found->kind == use::grows && store_.full()) {
      reply_.error("OOM command not allowed when used memory > 'maxmemory'");
    } else {
      (this->*found->run)(arguments);
    }
  }

  [[nodiscard]] bool subscribed() const { return !channels_.empty(); }
  [[nodiscard]] bool has_quit() const { return quit_; }

  /// Must be called before the outbox goes.
  void leave_channels() {
    for (const std::string& channel : channels_) store_.unsubscribe(channel, out_);
    channels_.clear();
  }

 private:
  static constexpr std::size_t most_channels = 1024, longest_channel = 1024;

  enum class use : std::uint8_t { plain, grows, any_time };

  struct command {
    std::string_view name;
    std::size_t fewest, most;  ///< Arguments.
    use kind;
    void (kv_commands::*run)(words);
  };

  /// `name` is in lower case.
  static bool matches(std::string_view word, std::string_view name) {
    return std::ranges::equal(word, name, {}, [](char letter) {
      return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
    });
  }

  static const command* look_up(std::string_view name) {
    constexpr std::size_t many = SIZE_MAX;
    static constexpr auto table = std::to_array<command>({
        {"get", 1, 1, use::plain, &kv_commands::get},
        {"set", 2, 2, use::grows, &kv_commands::set},
        {"mget", 1, many, use::plain, &kv_commands::get_many},
        {"mset", 2, many, use::grows, &kv_commands::set},
        {"incr", 1, 1, use::grows, &kv_commands::increment},
        {"incrby", 2, 2, use::grows, &kv_commands::increment},
        {"del", 1, many, use::plain, &kv_commands::erase},
        {"exists", 1, many, use::plain, &kv_commands::exists},
        {"dbsize", 0, 0, use::plain, &kv_commands::count},
        {"flushall", 0, 0, use::plain, &kv_commands::clear},
        {"publish", 2, 2, use::plain, &kv_commands::publish},
        {"subscribe", 1, many, use::any_time, &kv_commands::subscribe},
        {"unsubscribe", 0, many, use::any_time, &kv_commands::unsubscribe},
        {"ping", 0, 1, use::any_time, &kv_commands::ping},
        {"echo", 1, 1, use::plain, &kv_commands::ping},
        {"config", 2, 2, use::plain, &kv_commands::config},
        {"quit", 0, 0, use::any_time, &kv_commands::quit},
        // A web page can make a browser post to loopback, and the body would pass for commands.
        {"post", 0, many, use::any_time, &kv_commands::quit},
        {"host:", 0, many, use::any_time, &kv_commands::quit},
    });
    for (const command& each : table) {
      if (matches(name, each.name)) return &each;
    }
    return nullptr;
  }

  static std::string printable(std::string_view word) {
    std::string shown(word.substr(0, 64));
    std::ranges::replace_if(shown, [](unsigned char letter) { return !std::isprint(letter); }, '?');
    return shown;
  }

  void wrong_count(std::string_view name) {
    reply_.error(fmt::format("ERR wrong number of arguments for '{}' command", name));
  }

  void get(words keys) {
    for (const std::string_view key : keys) {
      const std::string* const value = store_.find(key);
      value ? reply_.bulk(*value) : reply_.null();
    }
  }

  void get_many(words keys) {
    std::size_t size = 0;
    for (const std::string_view key : keys) {
      if (const std::string* const value = store_.find(key)) size += value->size();
    }
    if (size > largest_reply) {
      reply_.error("ERR the reply would be too large");
    } else {
      reply_.array(keys.size());
      get(keys);
    }
  }

  void set(words pairs) {
    if (pairs.size() % 2 != 0) return wrong_count("mset");
    for (std::size_t at = 0; at < pairs.size(); at += 2) store_.set(pairs[at], pairs[at + 1]);
    reply_.simple("OK");
  }

  void increment(words arguments) {
    const std::string* const stored = store_.find(arguments[0]);
    const auto before = stored ? resp::to_integer(*stored) : 0;
    const auto step = arguments.size() > 1 ? resp::to_integer(arguments[1]) : 1;
    std::int64_t after = 0;
    if (!before || !step) {
      reply_.error("ERR value is not an integer or out of range");
    } else if (__builtin_add_overflow(*before, *step, &after)) {
      reply_.error("ERR increment or decrement would overflow");
    } else {
      store_.set(arguments[0], std::to_string(after));
      reply_.integer(after);
    }
  }

  void erase(words keys) {
    reply_.integer(std::ranges::count_if(keys, [&](auto key) { return store_.erase(key); }));
  }

  void exists(words keys) {
    reply_.integer(std::ranges::count_if(keys, [&](auto key) { return store_.find(key); }));
  }

  void count(words) { reply_.integer(store_.size()); }

  void clear(words) {
    store_.clear();
    reply_.simple("OK");
  }

  void publish(words arguments) {
    resp::writer message;
    message.array(3).bulk("message").bulk(arguments[0]).bulk(arguments[1]);
    reply_.integer(store_.publish(arguments[0], message.bytes));
  }

  void subscribe(words channels) {
    for (const std::string_view channel : channels) {
      if (channel.size() > longest_channel || channels_.size() == most_channels) {
        reply_.error("ERR too many channels, or too long a name");
        return;
      }
      store_.subscribe(*channels_.emplace(channel).first, out_);
      reply_.array(3).bulk("subscribe").bulk(channel).integer(channels_.size());
    }
  }

  void unsubscribe(words named) {
    std::vector<std::string> channels(named.begin(), named.end());
    if (named.empty()) channels.assign(channels_.begin(), channels_.end());
    if (channels.empty()) reply_.array(3).bulk("unsubscribe").null().integer(0);
    for (const std::string& channel : channels) {
      store_.unsubscribe(channel, out_);
      channels_.erase(channel);
      reply_.array(3).bulk("unsubscribe").bulk(channel).integer(channels_.size());
    }
  }

  void ping(words text) {
    if (subscribed()) {
      reply_.array(2).bulk("pong").bulk(text.empty() ? "" : text[0]);
    } else {
      text.empty() ? reply_.simple("PONG") : reply_.bulk(text[0]);
    }
  }

  /// redis-benchmark asks whether the data is saved to disk.
  void config(words arguments) {
    if (!matches(arguments[0], "get")) {
      reply_.error("ERR CONFIG has only GET");
    } else if (matches(arguments[1], "save")) {
      reply_.array(2).bulk("save").bulk("");
    } else if (matches(arguments[1], "appendonly")) {
      reply_.array(2).bulk("appendonly").bulk("no");
    } else {
      reply_.array(0);
    }
  }

  void quit(words) {
    quit_ = true;
    reply_.simple("OK");
  }

  kv_store& store_;
  outbox& out_;
  resp::writer& reply_;
  std::set<std::string> channels_;
  bool quit_ = false;
};

}  // namespace servers
