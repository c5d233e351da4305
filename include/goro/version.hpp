#pragma once

#define GORO_VERSION_MAJOR 0
#define GORO_VERSION_MINOR 1
#define GORO_VERSION_PATCH 1

#define GORO_QUOTE(text) #text
#define GORO_QUOTE_VALUE(text) GORO_QUOTE(text)
#define GORO_VERSION_STRING \
  GORO_QUOTE_VALUE(GORO_VERSION_MAJOR.GORO_VERSION_MINOR.GORO_VERSION_PATCH)

/// For `#if`: 1.2.3 is 10203.
#define GORO_VERSION (GORO_VERSION_MAJOR * 10000 + GORO_VERSION_MINOR * 100 + GORO_VERSION_PATCH)

#define GORO_JOIN_VERSION(major, minor, patch) goro_v##major##_##minor##_##patch
#define GORO_NAME_VERSION(major, minor, patch) GORO_JOIN_VERSION(major, minor, patch)
#define GORO_NAMESPACE GORO_NAME_VERSION(GORO_VERSION_MAJOR, GORO_VERSION_MINOR, GORO_VERSION_PATCH)

// Every later `namespace goro` extends this one. So the version is in each symbol's name, and the
// linker keeps two versions in one process apart.
inline namespace GORO_NAMESPACE {
namespace goro {}
}  // namespace GORO_NAMESPACE

#undef GORO_NAMESPACE
#undef GORO_NAME_VERSION
#undef GORO_JOIN_VERSION
