#pragma once

#include <goro/tls.hpp>

#include <openssl/pem.h>
#include <sys/mman.h>

namespace test {

using goro::detail::freed_by;

/// A certificate and its key, in a PEM file that lives in memory.
class identity {
 public:
  /// `names` is a subjectAltName, or null for an authority. With no issuer it signs itself.
  identity(const char* subject, const char* names, const identity* issuer, long days_left = 1) {
    X509* const made = certificate_.get();
    X509_set_version(made, X509_VERSION_3);
    const std::unique_ptr<X509_NAME, freed_by<X509_NAME_free>> name(X509_NAME_new());
    X509_NAME_add_entry_by_txt(name.get(), "CN", MBSTRING_ASC, goro::detail::as_octets(subject), -1,
                               -1, 0);
    X509_set_subject_name(made, name.get());
    const identity& signer = issuer ? *issuer : *this;
    X509_set_issuer_name(made, X509_get_subject_name(signer.certificate_.get()));
    X509_gmtime_adj(X509_getm_notBefore(made), -2 * day);
    X509_gmtime_adj(X509_getm_notAfter(made), days_left * day);
    X509_set_pubkey(made, key_.get());
    const std::unique_ptr<X509_EXTENSION, freed_by<X509_EXTENSION_free>> use(
        X509V3_EXT_conf_nid(nullptr, nullptr, names ? NID_subject_alt_name : NID_basic_constraints,
                            names ? names : "CA:TRUE"));
    X509_add_ext(made, use.get(), -1);
    X509_sign(made, signer.key_.get(), EVP_sha256());

    const std::unique_ptr<BIO, freed_by<BIO_free>> out(BIO_new_fd(file_.get(), BIO_NOCLOSE));
    PEM_write_bio_X509(out.get(), made);
    if (issuer) PEM_write_bio_X509(out.get(), issuer->certificate_.get());
    PEM_write_bio_PrivateKey(out.get(), key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
  }

  [[nodiscard]] std::string file() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  static constexpr long day = 86400;
  std::unique_ptr<EVP_PKEY, freed_by<EVP_PKEY_free>> key_{
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")};
  std::unique_ptr<X509, freed_by<X509_free>> certificate_{X509_new()};
  goro::detail::unique_fd file_{memfd_create("pem", MFD_CLOEXEC)};
};

/// A server for "localhost", and a client that trusts it.
struct trusting_pair {
  identity self{"localhost", "DNS:localhost", nullptr};
  goro::tls::server_config server =
      goro::tls::server_config::make({.certificate_file = self.file()}).value();
  goro::tls::client_config client =
      goro::tls::client_config::make({.roots_file = self.file()}).value();
};

}  // namespace test
