// What the connections of one client or server share: certificates, roots and protocol names.
// A config is cheap to copy and never changes. Making one reads files, so do it once.
#pragma once

#include <goro/tls/errors.hpp>

#include <memory>
#include <string>
#include <vector>

namespace goro {
namespace tls {

// NOLINTBEGIN(*-redundant-member-init): the braces let a caller omit a member without a warning

/// Files are in PEM form. A certificate file has the leaf first, and then its intermediates.
struct client_options {
  std::string roots_file{};         ///< Whom to trust. Empty means the system's roots.
  std::string certificate_file{};   ///< For a server that asks for one.
  std::string key_file{};           ///< Empty means that the key is in `certificate_file`.
  std::vector<std::string> alpn{};  ///< The protocols to offer.
  bool insecure_skip_verify = false;
};

struct server_options {
  std::string certificate_file{};
  std::string key_file{};           ///< Empty means that the key is in `certificate_file`.
  std::string client_roots_file{};  ///< If given, a client needs a certificate from one of these.
  std::vector<std::string> alpn{};  ///< Best first. A client that offers only others is refused.
};

// NOLINTEND(*-redundant-member-init)

}  // namespace tls

namespace detail {

template <auto Free>
struct freed_by {
  void operator()(auto* object) const noexcept { Free(object); }
};

/// For calls that fail only for want of memory.
template <class T>
T or_bad_alloc(T outcome) {
  if (outcome) return outcome;
  ERR_clear_error();
  throw std::bad_alloc();
}

inline const unsigned char* as_octets(std::string_view text) noexcept {
  return reinterpret_cast<const unsigned char*>(text.data());
}

class tls_settings {
 public:
  explicit tls_settings(const SSL_METHOD* side) : context_(or_bad_alloc(SSL_CTX_new(side))) {
    ERR_clear_error();
    if (SSL_CTX_get_min_proto_version(native()) < TLS1_2_VERSION) {
      SSL_CTX_set_min_proto_version(native(), TLS1_2_VERSION);
    }
    SSL_CTX_set_options(native(), SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(native(), SSL_MODE_RELEASE_BUFFERS);
    // Otherwise OpenSSL would ask the terminal for an encrypted key's password.
    SSL_CTX_set_default_passwd_cb(native(), [](char*, int, int, void*) { return -1; });
  }

  [[nodiscard]] SSL_CTX* native() const noexcept { return context_.get(); }

  std::error_code load(const tls::client_options& options) {
    if (const std::error_code error = spell_protocols(options.alpn)) return error;
    or_bad_alloc(SSL_CTX_set_alpn_protos(native(), as_octets(protocols_), protocols_size()) == 0);
    if (!options.certificate_file.empty()) {
      if (const std::error_code error = identify(options)) return error;
    }
    if (options.insecure_skip_verify) return {};
    SSL_CTX_set_verify(native(), SSL_VERIFY_PEER, nullptr);
    if (!options.roots_file.empty()) return trust(options.roots_file);
    or_bad_alloc(SSL_CTX_set_default_verify_paths(native()));
    return {};
  }

  std::error_code load(const tls::server_options& options) {
    if (const std::error_code error = spell_protocols(options.alpn)) return error;
    if (!protocols_.empty()) SSL_CTX_set_alpn_select_cb(native(), choose_protocol, this);
    if (const std::error_code error = identify(options)) return error;
    SSL_CTX_set_num_tickets(native(), 1);
    if (options.client_roots_file.empty()) return {};
    SSL_CTX_set_verify(native(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    // Without a name for its sessions, a server that verifies fails the clients that resume one.
    SSL_CTX_set_session_id_context(native(), as_octets("goro"), 4);
    return trust(options.client_roots_file);
  }

 private:
  std::error_code identify(const auto& options) {
    const std::string& chain = options.certificate_file;
    if (SSL_CTX_use_certificate_chain_file(native(), chain.c_str()) != 1) {
      return take_file_error(tls::errc::bad_certificate_file);
    }
    const std::string& key = options.key_file.empty() ? chain : options.key_file;
    if (SSL_CTX_use_PrivateKey_file(native(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(native()) != 1) {
      return take_file_error(tls::errc::bad_key_file);
    }
    return {};
  }

  std::error_code trust(const std::string& roots) {
    if (SSL_CTX_load_verify_file(native(), roots.c_str()) == 1) return {};
    return take_file_error(tls::errc::bad_certificate_file);
  }

  std::error_code spell_protocols(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (name.empty() || name.size() > 255) return tls_error(tls::errc::bad_protocol_name);
      protocols_.append(1, static_cast<char>(name.size())).append(name);
    }
    return {};
  }

  [[nodiscard]] unsigned protocols_size() const noexcept {
    return static_cast<unsigned>(protocols_.size());
  }

  static int choose_protocol(SSL*, const unsigned char** chosen, unsigned char* chosen_size,
                             const unsigned char* offered, unsigned offered_size, void* self) {
    const auto& ours = *static_cast<const tls_settings*>(self);
    const int found = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                            as_octets(ours.protocols_), ours.protocols_size(),
                                            offered, offered_size);
    return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
  }

  std::unique_ptr<SSL_CTX, freed_by<SSL_CTX_free>> context_;
  std::string protocols_;  ///< As on the wire: each name after its length.
};

template <class Options, const SSL_METHOD* Side()>
class tls_config {
 public:
  /// Gives the system's error for a file that cannot be opened, or else one of `tls::errc`.
  static result<tls_config> make(const Options& options) {
    auto made = std::make_shared<tls_settings>(Side());
    if (const std::error_code error = made->load(options)) return error;
    return tls_config(std::move(made));
  }

  /// For settings that the options lack. Change it only before its first connection.
  [[nodiscard]] SSL_CTX* native_handle() const noexcept { return settings_->native(); }

 private:
  friend class tls_engine;
  explicit tls_config(std::shared_ptr<tls_settings> made) noexcept : settings_(std::move(made)) {}

  std::shared_ptr<const tls_settings> settings_;
};

}  // namespace detail

namespace tls {

using client_config = detail::tls_config<client_options, TLS_client_method>;
using server_config = detail::tls_config<server_options, TLS_server_method>;

/// Trusts the system's roots, which the first call reads.
inline const client_config& default_client_config() {
  static const client_config config = client_config::make({}).value();
  return config;
}

}  // namespace tls
}  // namespace goro
