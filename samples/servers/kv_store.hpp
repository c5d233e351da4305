// The key-value server's data: strings by key, and subscribers by channel. The caller locks.
#pragma once

#include "outbox.hpp"

#include <string>
#include <unordered_map>
#include <unordered_set>

namespace servers {

/// Lets a table be searched with a view, which saves making a string of every key.
struct text_hash {
  using is_transparent = void;

  // Without `noexcept`, libstdc++ keeps each key's hash and need not work it out again.
  std::size_t operator()(std::string_view key) const { return std::hash<std::string_view>()(key); }
};

template <class Value>
using text_map = std::unordered_map<std::string, Value, text_hash, std::equal_to<>>;

class kv_store {
 public:
  explicit kv_store(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  [[nodiscard]] const std::string* find(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
  }

  /// As in Redis, writes are refused once it is over its limit, so the last one may overshoot.
  [[nodiscard]] bool full() const { return bytes_ > most_bytes_; }
  [[nodiscard]] std::size_t size() const { return values_.size(); }

  void set(std::string_view key, std::string_view value) {
    auto entry = values_.find(key);
    if (entry == values_.end()) {
      entry = values_.emplace(key, std::string()).first;
    } else {
      bytes_ -= cost(*entry);
    }
    entry->second = value;
    if (entry->second.capacity() > 2 * value.size()) entry->second.shrink_to_fit();
    bytes_ += cost(*entry);
  }

  bool erase(std::string_view key) {
    const auto entry = values_.find(key);
    if (entry == values_.end()) return false;
    bytes_ -= cost(*entry);
    values_.erase(entry);
    return true;
  }

  void clear() {
    values_.clear();
    bytes_ = 0;
  }

  void subscribe(const std::string& channel, outbox& reader) { channels_[channel].insert(&reader); }

  void unsubscribe(std::string_view channel, outbox& reader) {
    const auto found = channels_.find(channel);
    if (found == channels_.end()) return;
    found->second.erase(&reader);
    if (found->second.empty()) channels_.erase(found);
  }

  /// Gives the number of subscribers.
  std::size_t publish(std::string_view channel, std::string_view bytes) {
    const auto found = channels_.find(channel);
    if (found == channels_.end()) return 0;
    for (outbox* const reader : found->second) reader->post(bytes);
    return found->second.size();
  }

 private:
  static std::size_t cost(const text_map<std::string>::value_type& entry) {
    constexpr std::size_t overhead = 100;  // About a node, its bucket and malloc's headers.
    return entry.first.capacity() + entry.second.capacity() + overhead;
  }

  text_map<std::string> values_;
  text_map<std::unordered_set<outbox*>> channels_;
  std::size_t bytes_ = 0;
  std::size_t most_bytes_;
};

}  // namespace servers
