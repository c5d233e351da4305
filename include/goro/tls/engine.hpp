// One TLS connection without its I/O. OpenSSL reads records from an inbox and writes them to an
// outbox, so no call here waits: each either ends, or says what to do before it is made again.
//
// The lock guards everything, and is never held across a wait. The inbox's bytes are the exception:
// they belong to the one caller who was told to `receive`, until it calls `received`.
//
// A writer can need input too, when the peer is part of the way through a handshake message. So
// whoever needs input while another is receiving waits for that, and then tries again.
#pragma once

#include <goro/net/address.hpp>
#include <goro/sync/chan.hpp>
#include <goro/tls/config.hpp>

#include <openssl/x509v3.h>

#include <mutex>
#include <span>

namespace goro::detail {

struct tls_step {
  enum class action : std::uint8_t {
    none,     ///< The call is over, with `count` or `error`.
    send,     ///< Send `take_output()`.
    alert,    ///< The same, for a call that is over: the output tells the peer of `error`.
    receive,  ///< Read into `inbox()`, and call `received` however that ends.
    wait,     ///< Wait until `arrival` is closed.
  };

  action next = action::none;
  std::size_t count = 0;
  std::error_code error{};  // NOLINT(*-redundant-member-init): so that it can be omitted
  chan<> arrival{nullptr};
};

class tls_engine {
  using action = tls_step::action;

 public:
  template <class Options, const SSL_METHOD* Side()>
  explicit tls_engine(const tls_config<Options, Side>& config)
      : settings_(config.settings_), ssl_(or_bad_alloc(SSL_new(settings_->native()))) {
    BIO* const boxes = or_bad_alloc(BIO_new(box_method()));
    BIO_set_data(boxes, this);
    BIO_set_init(boxes, 1);
    SSL_set_bio(native(), boxes, boxes);
    SSL_is_server(native()) ? SSL_set_accept_state(native()) : SSL_set_connect_state(native());
    tickets_owed_ = SSL_is_server(native()) ? SSL_get_num_tickets(native()) : 0;
    SSL_set_num_tickets(native(), 0);
  }

  [[nodiscard]] SSL* native() const noexcept { return ssl_.get(); }

  /// Before a client's handshake: says whose certificate the server must show.
  std::error_code expect_host(std::string host) {
    if (host.ends_with('.')) host.pop_back();
    // OpenSSL would take an empty name to match any host, and ".x" to match any under x.
    if (host.empty() || host.starts_with('.') || host.find('\0') != std::string::npos) {
      return errc::invalid_host;
    }
    X509_VERIFY_PARAM* const wanted = SSL_get0_param(native());
    bool accepted = false;
    if (net::address::from_numbers(host, 0)) {
      accepted = X509_VERIFY_PARAM_set1_ip_asc(wanted, host.substr(0, host.find('%')).c_str());
    } else {
      X509_VERIFY_PARAM_set_hostflags(
          wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
      accepted =
          X509_VERIFY_PARAM_set1_host(wanted, host.data(), host.size()) &&
          SSL_ctrl(native(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, host.data());
    }
    ERR_clear_error();
    return accepted ? std::error_code() : errc::invalid_host;
  }

  tls_step handshake() {
    return attempt(true, [&](std::size_t&) { return SSL_do_handshake(native()); });
  }

  tls_step open(std::span<std::byte> room) {
    return attempt(true, [&](std::size_t& count) {
      return SSL_read_ex(native(), room.data(), room.size(), &count);
    });
  }

  /// A server's session tickets go with its first data. A client that only writes would leave them
  /// unread, so that its close would reset the connection and drop what it had yet to deliver.
  tls_step seal(std::span<const std::byte> bytes) {
    return attempt(false, [&](std::size_t& count) {
      for (; tickets_owed_ > 0; --tickets_owed_) SSL_new_session_ticket(native());
      outbox_.reserve(outbox_.size() + bytes.size() + bytes.size() / 256 + 64);
      return SSL_write_ex(native(), bytes.data(), bytes.size(), &count);
    });
  }

  tls_step seal_close_notify() {
    return attempt(false, [&](std::size_t&) {
      // OpenSSL refuses to shut down in the middle of a handshake message.
      if (const int status = SSL_do_handshake(native()); status != 1) return status;
      return SSL_shutdown(native()) < 0 ? -1 : 1;
    });
  }

  std::string take_output() {
    const std::lock_guard guard(lock_);
    answer_owed_ = false;
    return std::exchange(outbox_, {});
  }

  /// It holds one record, or four while the reads are that long.
  [[nodiscard]] std::span<char> inbox() {
    const std::size_t wanted = streaming_ ? 4 * record_size : record_size;
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    if (inbox_size_ != wanted) inbox_ = std::make_unique_for_overwrite<char[]>(wanted);
    return {inbox_.get(), inbox_size_ = wanted};
  }

  void received(std::size_t count) {
    std::unique_lock guard(lock_);
    unread_ = {inbox_.get(), count};
    streaming_ = count >= SSL3_RT_MAX_PLAIN_LENGTH;
    receiving_ = false;
    const chan<> waited_on = std::move(arrival_);
    guard.unlock();
    if (waited_on) waited_on.close();
  }

  /// Every later call gives `errc::closed`, even if there is input left to decrypt.
  void close() {
    const std::lock_guard guard(lock_);
    failure_ = errc::closed;
  }

 private:
  static constexpr std::size_t record_size = SSL3_RT_MAX_PACKET_SIZE;

  /// With `answers`, any output is a reply that the peer may be waiting for. A writer's is not: a
  /// reader that waited to send it could deadlock with a peer that is also writing.
  template <class Call>
  tls_step attempt(bool answers, Call call) {
    const std::lock_guard guard(lock_);
    if (failure_) return {.error = failure_};
    const std::size_t output_before = outbox_.size();
    std::size_t count = 0;
    if (ERR_peek_error() != 0) ERR_clear_error();
    const int status = call(count);
    if (failure_) {  // A record is lost.
      ERR_clear_error();
      return {.error = failure_};
    }
    if (answers && outbox_.size() > output_before) answer_owed_ = true;
    if (status > 0) return {.count = count};

    switch (SSL_get_error(native(), status)) {
      case SSL_ERROR_ZERO_RETURN: return {.error = errc::eof};
      case SSL_ERROR_WANT_READ:
        if (answer_owed_) return {.next = action::send};
        if (!std::exchange(receiving_, true)) return {.next = action::receive};
        if (!arrival_) arrival_ = chan<>();
        return {.next = action::wait, .arrival = arrival_};
      default:
        failure_ = take_connection_error(native());
        return {.next = outbox_.size() > output_before ? action::alert : action::none,
                .error = failure_};
    }
  }

  static tls_engine& owner_of(BIO* boxes) noexcept {
    return *static_cast<tls_engine*>(BIO_get_data(boxes));
  }

  static int read_inbox(BIO* boxes, char* room, std::size_t size, std::size_t* count) noexcept {
    std::span<char>& unread = owner_of(boxes).unread_;
    BIO_clear_retry_flags(boxes);
    *count = std::min(size, unread.size());
    std::copy_n(unread.data(), *count, room);
    unread = unread.subspan(*count);
    if (*count == 0) BIO_set_retry_read(boxes);
    return *count > 0;
  }

  static int write_outbox(BIO* boxes, const char* bytes, std::size_t size,
                          std::size_t* count) noexcept {
    tls_engine& self = owner_of(boxes);
    BIO_clear_retry_flags(boxes);
    try {
      self.outbox_.append(bytes, size);
    } catch (const std::bad_alloc&) {
      self.failure_ = os_error(ENOMEM);
      return 0;
    }
    *count = size;
    return 1;
  }

  static const BIO_METHOD* box_method() {
    static const BIO_METHOD* const method = [] {
      BIO_METHOD* const made = or_bad_alloc(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "goro"));
      BIO_meth_set_read_ex(made, read_inbox);
      BIO_meth_set_write_ex(made, write_outbox);
      BIO_meth_set_ctrl(
          made, [](BIO*, int order, long, void*) -> long { return order == BIO_CTRL_FLUSH; });
      return made;
    }();
    return method;
  }

  std::mutex lock_;
  std::shared_ptr<const tls_settings> settings_;
  std::unique_ptr<SSL, freed_by<SSL_free>> ssl_;
  std::unique_ptr<char[]> inbox_;  // NOLINT(*-avoid-c-arrays): its pages must stay untouched
  std::size_t inbox_size_ = 0;
  std::span<char> unread_;  ///< Empty while `receiving_`.
  std::string outbox_;
  chan<> arrival_{nullptr};
  std::error_code failure_;  ///< OpenSSL must not be called again after a fatal error.
  std::size_t tickets_owed_ = 0;
  bool receiving_ = false;
  bool streaming_ = false;
  bool answer_owed_ = false;
};

}  // namespace goro::detail
