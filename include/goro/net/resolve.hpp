// Turning the host in an address into numbers.
#pragma once

#include <goro/net/address.hpp>
#include <goro/task/blocking.hpp>

#include <netdb.h>

#include <vector>

namespace goro::detail {

class GORO_SHARED resolver_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "resolver"; }
  [[nodiscard]] std::string message(int code) const override { return gai_strerror(code); }
};

GORO_SHARED inline const resolver_category the_resolver_category;

/// A host like this that does not parse is a mistake, and not a name to look up.
inline bool looks_numeric(std::string_view host) noexcept {
  return host.find(':') != std::string_view::npos ||
         host.find_first_not_of("0123456789.") == std::string_view::npos;
}

/// Asks the system's resolver, and blocks until it answers.
inline result<std::vector<net::address>> look_up(const std::string& host, std::uint16_t port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, &wanted, &first); status != 0) {
    return status == EAI_SYSTEM ? os_error() : std::error_code(status, the_resolver_category);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> answers(first, freeaddrinfo);
  std::vector<net::address> found;
  for (const addrinfo* at = first; at; at = at->ai_next) {
    found.push_back(net::address(at->ai_addr, at->ai_addrlen).with_port(port));
  }
  return found;
}

}  // namespace goro::detail
