// Turning names into addresses.
//
// The system's resolver blocks and cannot be interrupted, so each lookup has a thread of the
// blocking pool and owns all that it touches. Whoever asked may leave without it.
#pragma once

#include <goro/detail/wait/counter.hpp>
#include <goro/io/io_wait.hpp>
#include <goro/net/address.hpp>

#include <netdb.h>

#include <vector>

namespace goro {
namespace detail {

class GORO_SHARED resolver_category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "resolver"; }
  [[nodiscard]] std::string message(int code) const override { return gai_strerror(code); }
};

GORO_SHARED inline const resolver_category the_resolver_category;

}  // namespace detail

namespace net {

/// Gives a name's addresses, best first, and may block. It can outlive the goroutine that asked, so
/// it is a plain function, which borrows nothing.
using resolver = result<std::vector<address>> (*)(const std::string& name);

/// Asks getaddrinfo, whose EAI_ code is the error's `value()`.
inline result<std::vector<address>> system_resolver(const std::string& name) {
  detail::refuse_real_io();
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int status = getaddrinfo(name.c_str(), nullptr, &wanted, &first); status != 0) {
    if (status == EAI_SYSTEM && errno != 0) return detail::os_error();
    return std::error_code(status, detail::the_resolver_category);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> answers(first, freeaddrinfo);
  std::vector<address> found;
  for (const addrinfo* at = first; at; at = at->ai_next) {
    const address next(at->ai_addr, at->ai_addrlen);
    if (std::find(found.begin(), found.end(), next) == found.end()) found.push_back(next);
  }
  return found;
}

}  // namespace net

namespace detail {

using address_list = result<std::vector<net::address>>;

/// A host like this that does not parse is a mistake, and not a name to look up.
inline bool looks_numeric(std::string_view host) noexcept {
  return host.find(':') != std::string_view::npos ||
         host.find_first_not_of("0123456789.") == std::string_view::npos;
}

/// The pool's thread writes the outcome before it counts `running` down.
struct lookup : blocking_job, counted {
  lookup(std::string host, net::resolver ask) : name(std::move(host)), resolver(ask) {
    run = [](blocking_job& job) noexcept {
      auto& self = static_cast<lookup&>(job);
      try {
        self.answer.value.emplace(self.resolver(self.name));
      } catch (...) {
        self.answer.error = std::current_exception();
      }
    };
    report = [](blocking_job& job) noexcept {
      const shared<lookup> self(&static_cast<lookup&>(job));
      self->running.add(-1);
    };
  }

  struct wait : counter::wait {
    static constexpr bool gives_errors = true;
    static constexpr const char* waits_for = "a name lookup";
    using counter::wait::wait;
    static goro::result<> result() noexcept { return {}; }
  };

  const std::string name;
  const net::resolver resolver;
  call_of<address_list> answer;
  counter running{1};
};

GORO_ON_DEMAND
task<address_list> resolve_host(std::string host, net::resolver ask) {
  if (!is_plausible_host(host)) co_return errc::invalid_host;
  if (looks_numeric(host)) {
    const result<net::address> one = net::address::from_numbers(host, 0);
    if (!one) co_return one.error();
    co_return std::vector<net::address>(1, *one);
  }
  if (const std::error_code ended = scope_error()) co_return ended;
  const shared<lookup> job(new lookup(std::move(host), ask));
  job->add_reference();  // For `report`.
  if (!this_thread().sched->blocking.submit(*job)) {
    job->run(*job);
    job->report(*job);
  }
  const result<> answered = co_await lookup::wait(job->running);
  if (!answered) co_return answered.error();
  address_list found = job->answer.take();
  if (found && found->empty()) co_return std::error_code(EAI_NONAME, the_resolver_category);
  co_return found;
}

/// The addresses to try for "host:port". No host means this one.
GORO_ON_DEMAND
task<address_list> resolve_peer(std::string peer, net::resolver ask) {
  const auto parts = split_address(peer);
  if (!parts) co_return parts.error();
  std::string host(parts->host.empty() ? "127.0.0.1" : parts->host);
  address_list found = co_await resolve_host(std::move(host), ask);
  if (found) {
    for (net::address& each : *found) each = each.with_port(parts->port);
  }
  co_return found;
}

/// Calls `bind(address)` for "host:port". With no host that is every interface, for IPv4 and IPv6.
/// For a name it blocks while that is looked up, and takes its first IPv4 address if it has one.
template <class Socket>
result<Socket> bind_text(std::string_view where, result<Socket> (*bind)(const net::address&)) {
  const auto parts = split_address(where);
  if (!parts) return parts.error();
  if (parts->host.empty()) {
    result<Socket> both = bind(*net::address::from_numbers("::", parts->port));
    if (both.error() != std::errc::address_family_not_supported) return both;
    return bind(net::address().with_port(parts->port));
  }
  if (looks_numeric(parts->host)) {
    const result<net::address> one = net::address::from_numbers(parts->host, parts->port);
    return one ? bind(*one) : one.error();
  }
  const address_list found = net::system_resolver(std::string(parts->host));
  if (!found) return found.error();
  for (const net::address& each : *found) {
    if (!each.is_v6()) return bind(each.with_port(parts->port));
  }
  return bind(found->front().with_port(parts->port));
}

}  // namespace detail

namespace net {

/// Gives at least one address of a host, each with port 0. Lookups run side by side, and neither
/// cancellation nor the end of the runtime waits for one. A numeric host is only parsed.
GORO_ON_DEMAND
task<result<std::vector<address>>> resolve(std::string_view name, resolver ask = system_resolver) {
  return detail::resolve_host(std::string(name), ask);
}

}  // namespace net
}  // namespace goro
