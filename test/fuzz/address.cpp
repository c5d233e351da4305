// An address is refused with one of its three errors, or else means what the system says it does,
// and survives being printed and read again.
#include <goro/net/address.hpp>

#include "fuzz.hpp"

#include <netdb.h>

using goro::errc;
using goro::net::address;

namespace {

void check_round_trip(const address& where) {
  const auto again = address::parse(where.to_string());
  MUST(again && *again == where);
  MUST(address(where.native(), where.native_size()) == where);
  MUST(address::from_numbers(where.host(), where.port()).value() == where);
}

/// The system's parser is laxer than goro's, and with this flag it looks nothing up.
void check_host(std::string_view host, const address& parsed) {
  MUST(host.find('\0') == std::string_view::npos);
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST;
  addrinfo* answer = nullptr;
  const int status = getaddrinfo(std::string(host).c_str(), nullptr, &wanted, &answer);
  if (status != 0) {  // It takes an interface's name only after a link-local address.
    goro::detail::take_until(host, '%');
    return MUST(if_nametoindex(std::string(host).c_str()) != 0);
  }
  MUST(address(answer->ai_addr, answer->ai_addrlen) == parsed.with_port(0));
  freeaddrinfo(answer);
}

void check_text(std::string_view text) {
  if (const auto host = address::from_numbers(text, 0)) check_host(text, *host);

  const auto parsed = address::parse(text);
  if (!parsed) {
    const std::error_code why = parsed.error();
    return MUST(why == errc::missing_port || why == errc::invalid_port ||
                why == errc::invalid_host);
  }
  check_round_trip(*parsed);
  check_host(goro::detail::split_address(text)->host, *parsed);
  const std::string port(text.substr(text.rfind(':') + 1));
  MUST(std::stoul(port) == parsed->port());
}

void check_native(std::string_view bytes) {
  sockaddr_in6 native{};
  bytes.copy(reinterpret_cast<char*>(&native), sizeof native);
  const bool v6 = native.sin6_family % 2 == 0;
  native.sin6_family = v6 ? AF_INET6 : AF_INET;
  const socklen_t size = v6 ? sizeof native : offsetof(sockaddr_in, sin_zero);
  check_round_trip(address(reinterpret_cast<const sockaddr*>(&native), size));
}

}  // namespace

FUZZ_TARGET {
  check_text(input);
  check_native(input);
}
