// TLS 1.2 and 1.3 on OpenSSL 3. Link with -lssl -lcrypto; nothing else in goro needs them.
#pragma once

#include <goro/goro.hpp>
#include <goro/tls/config.hpp>
#include <goro/tls/errors.hpp>
#include <goro/tls/stream.hpp>
