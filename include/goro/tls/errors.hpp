// Why TLS failed. An error's `message()` has the detail, and comparing it with a `tls::errc` gives
// the kind.
#pragma once

#include <goro/base/result.hpp>

#include <openssl/err.h>
#include <openssl/ssl.h>

#if OPENSSL_VERSION_NUMBER < 0x30000000L
#error "<goro/tls.hpp> needs OpenSSL 3 or later"
#endif

namespace goro {
namespace tls {

enum class errc : unsigned char {
  truncated = 1,          ///< The transport ended before the peer's close_notify.
  bad_certificate,        ///< The peer's certificate was refused. The next three are also this.
  untrusted_certificate,  ///< Its chain leads to no trusted root.
  expired_certificate,    ///< It has expired, or is not valid yet.
  wrong_host,             ///< It is for another name or address.
  no_certificate,         ///< The client gave none to a server that asks for one.
  refused_by_peer,        ///< The peer sent a fatal alert.
  protocol_error,         ///< The peer's bytes are not TLS, are corrupt, or offer nothing usable.
  bad_certificate_file,   ///< A file in the options has no certificate in PEM form.
  bad_key_file,           ///< The key is not unencrypted PEM, or is not the certificate's.
  bad_protocol_name,      ///< An ALPN name is empty, or longer than 255 bytes.
};

}  // namespace tls

namespace detail {

/// A code is a `tls::errc`, a negated X509_V_ERR, or one of OpenSSL's, whose library bits are set.
class GORO_SHARED tls_category final : public std::error_category {
  using errc = tls::errc;

 public:
  [[nodiscard]] const char* name() const noexcept override { return "tls"; }

  [[nodiscard]] std::string message(int code) const override {
    std::string text = describe(code < 0 ? errc::bad_certificate : kind_of(code));
    const char* detail = nullptr;
    if (code < 0) detail = X509_verify_cert_error_string(-code);
    if (is_openssl(code)) detail = ERR_reason_error_string(static_cast<unsigned long>(code));
    return detail ? text + ": " + detail : text;
  }

  [[nodiscard]] std::error_condition default_error_condition(int code) const noexcept override {
    return {static_cast<int>(kind_of(code)), *this};
  }

  using std::error_category::equivalent;
  [[nodiscard]] bool equivalent(int code,
                                const std::error_condition& kind) const noexcept override {
    return kind == default_error_condition(code) ||
           (code < 0 && kind == default_error_condition(static_cast<int>(errc::bad_certificate)));
  }

 private:
  static bool is_openssl(int code) noexcept {
    return code > 0 && ERR_GET_LIB(static_cast<unsigned long>(code)) != 0;
  }

  static errc kind_of(int code) noexcept {
    if (is_openssl(code)) {
      const int alert = ERR_GET_REASON(static_cast<unsigned long>(code)) - SSL_AD_REASON_OFFSET;
      return alert >= 0 && alert <= 255 ? errc::refused_by_peer : errc::protocol_error;
    }
    switch (-code) {
      case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
      case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
      case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
      case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
      case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE: return errc::untrusted_certificate;
      case X509_V_ERR_CERT_HAS_EXPIRED:
      case X509_V_ERR_CERT_NOT_YET_VALID: return errc::expired_certificate;
      case X509_V_ERR_HOSTNAME_MISMATCH:
      case X509_V_ERR_IP_ADDRESS_MISMATCH: return errc::wrong_host;
      default: return code < 0 ? errc::bad_certificate : static_cast<errc>(code);
    }
  }

  static const char* describe(errc kind) noexcept {
    switch (kind) {
      case errc::truncated: return "truncated TLS stream: it ended without close_notify";
      case errc::bad_certificate: return "bad certificate";
      case errc::untrusted_certificate: return "untrusted certificate";
      case errc::expired_certificate: return "expired certificate";
      case errc::wrong_host: return "certificate for another host";
      case errc::no_certificate: return "the client gave no certificate";
      case errc::refused_by_peer: return "refused by the TLS peer";
      case errc::protocol_error: return "TLS protocol error";
      case errc::bad_certificate_file: return "the file holds no usable certificate in PEM form";
      case errc::bad_key_file: return "the key file is not the certificate's key in plain PEM form";
      case errc::bad_protocol_name: return "an ALPN name must have from 1 to 255 bytes";
    }
    return "unknown TLS error";
  }
};

GORO_SHARED inline const tls_category the_tls_category;

inline std::error_code tls_error(tls::errc kind) noexcept {
  return {static_cast<int>(kind), the_tls_category};
}

/// Why a file could not be loaded: what the system said, or else `kind`. Empties OpenSSL's queue.
inline std::error_code take_file_error(tls::errc kind) noexcept {
  const unsigned long first = ERR_get_error();
  ERR_clear_error();
  return ERR_SYSTEM_ERROR(first) ? os_error(ERR_GET_REASON(first)) : tls_error(kind);
}

/// Why a call on `ssl` failed. Empties OpenSSL's queue, which belongs to the thread.
inline std::error_code take_connection_error(const SSL* ssl) noexcept {
  const unsigned long last = ERR_peek_last_error();
  ERR_clear_error();
  if (last == 0 || ERR_SYSTEM_ERROR(last)) return tls_error(tls::errc::protocol_error);
  const auto verdict = static_cast<int>(SSL_get_verify_result(ssl));
  if (ERR_GET_REASON(last) == SSL_R_CERTIFICATE_VERIFY_FAILED && verdict != X509_V_OK) {
    return {-verdict, the_tls_category};
  }
  if (ERR_GET_REASON(last) == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) {
    return tls_error(tls::errc::no_certificate);
  }
  return {static_cast<int>(last), the_tls_category};
}

}  // namespace detail

namespace tls {

inline std::error_condition make_error_condition(errc kind) noexcept {
  return {static_cast<int>(kind), detail::the_tls_category};
}

}  // namespace tls
}  // namespace goro

template <>
struct std::is_error_condition_enum<goro::tls::errc> : std::true_type {};
