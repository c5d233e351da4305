// Socket addresses, written as in Go: "127.0.0.1:80", "[::1]:80", ":8080", "localhost:6379".
#pragma once

#include <goro/base/result.hpp>
#include <goro/detail/os/text.hpp>

#include <arpa/inet.h>
#include <fmt/format.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

namespace goro {
namespace detail {

struct host_and_port {
  std::string_view host;  ///< Without brackets. Empty for ":port".
  std::uint16_t port;
};

inline bool is_plausible_host(std::string_view host) noexcept {
  const auto misplaced = [](char c) {
    return c == '[' || c == ']' || c == '/' || static_cast<unsigned char>(c) <= ' ';
  };
  return host.size() <= 254 && std::none_of(host.begin(), host.end(), misplaced);
}

inline result<host_and_port> split_address(std::string_view text) {
  text = trim(text);
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) return errc::missing_port;
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.size() > 2 && host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!is_plausible_host(host) || (!bracketed && host.find(':') != std::string_view::npos)) {
    return errc::invalid_host;
  }
  if (colon + 1 == text.size()) return errc::missing_port;
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) return errc::invalid_port;
  return host_and_port{host, *port};
}

}  // namespace detail

namespace net {

/// An IPv4 or IPv6 address with a port.
class address {
 public:
  /// "0.0.0.0:0".
  address() noexcept { storage_.v4.sin_family = AF_INET; }

  /// From the system's form. An IPv4 address mapped into IPv6 becomes plain IPv4.
  address(const sockaddr* native, socklen_t size) noexcept {
    std::memcpy(&storage_, native, std::min<std::size_t>(size, sizeof storage_));
    if (!is_v6()) return;
    storage_.v6.sin6_flowinfo = 0;  // It belongs to a packet, and would spoil comparisons.
    if (!IN6_IS_ADDR_V4MAPPED(&storage_.v6.sin6_addr)) return;
    sockaddr_in plain{AF_INET, storage_.v6.sin6_port, {}, {}};
    std::memcpy(&plain.sin_addr, &storage_.v6.sin6_addr.s6_addr[12], sizeof plain.sin_addr);
    storage_ = {};
    storage_.v4 = plain;
  }

  /// Takes numeric hosts only.
  static result<address> parse(std::string_view text) {
    return detail::split_address(text).and_then(
        [](detail::host_and_port parts) { return from_numbers(parts.host, parts.port); });
  }

  static result<address> from_numbers(std::string_view host, std::uint16_t port) {
    if (!detail::is_plausible_host(host) || host.ends_with('%')) return errc::invalid_host;
    address made;
    if (host.find(':') == std::string_view::npos) {
      if (inet_pton(AF_INET, std::string(host).c_str(), &made.storage_.v4.sin_addr) != 1) {
        return errc::invalid_host;
      }
      return made.with_port(port);
    }
    sockaddr_in6& v6 = made.storage_.v6 = {AF_INET6, 0, 0, {}, 0};
    const std::string number(detail::take_until(host, '%')), zone(host);
    if (inet_pton(AF_INET6, number.c_str(), &v6.sin6_addr) != 1) return errc::invalid_host;
    if (!zone.empty()) {
      const auto index = detail::parse_number<std::uint32_t>(zone);
      v6.sin6_scope_id = index ? *index : if_nametoindex(zone.c_str());
      if (v6.sin6_scope_id == 0) return errc::invalid_host;
    }
    return address(made.native(), made.native_size()).with_port(port);
  }

  [[nodiscard]] bool is_v6() const noexcept { return storage_.v4.sin_family == AF_INET6; }
  [[nodiscard]] std::uint16_t port() const noexcept { return ntohs(storage_.v4.sin_port); }

  [[nodiscard]] address with_port(std::uint16_t port) const noexcept {
    address other = *this;
    (is_v6() ? other.storage_.v6.sin6_port : other.storage_.v4.sin_port) = htons(port);
    return other;
  }

  /// Without brackets or port.
  [[nodiscard]] std::string host() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (!is_v6()) return inet_ntop(AF_INET, &storage_.v4.sin_addr, text.data(), text.size());
    const std::string number =
        inet_ntop(AF_INET6, &storage_.v6.sin6_addr, text.data(), text.size());
    const std::uint32_t zone = storage_.v6.sin6_scope_id;
    return zone == 0 ? number : number + '%' + std::to_string(zone);
  }

  [[nodiscard]] std::string to_string() const {
    return (is_v6() ? '[' + host() + ']' : host()) + ':' + std::to_string(port());
  }

  [[nodiscard]] const sockaddr* native() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] socklen_t native_size() const noexcept {
    return is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }

  bool operator==(const address& other) const noexcept {
    return std::memcmp(native(), other.native(), native_size()) == 0;
  }

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
  } storage_{};
};

}  // namespace net
}  // namespace goro

template <>
struct fmt::formatter<goro::net::address> : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const goro::net::address& address, Context& context) const {
    return formatter<string_view>::format(address.to_string(), context);
  }
};
