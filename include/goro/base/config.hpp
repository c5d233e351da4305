// What goro asks of the compiler, and the few attributes that it spells as macros.
#pragma once

#include <goro/version.hpp>

#include <version>

#if !defined(__linux__)
#error "goro runs on Linux only"
#endif
#if __cplusplus < 202002L
#error "goro needs C++20: compile with -std=c++20 or later"
#endif
#if defined(__clang__)
#if __clang_major__ < 19
#error "goro needs Clang 19 or later: older ones miscompile coroutines that change threads"
#endif
#elif !defined(__GNUC__) || __GNUC__ < 12
#error "goro needs GCC 12 or later, or Clang 19 or later"
#endif
#if !defined(__cpp_exceptions)
#error "goro needs exceptions: remove -fno-exceptions"
#endif
#if defined(_LIBCPP_VERSION) && !defined(__cpp_lib_jthread)
#error "goro needs std::stop_token: with libc++ 19, compile and link with -fexperimental-library"
#endif

// GCC 12 has coroutine bugs that goro repairs or refuses: see docs/compilers.md.
#if !defined(__clang__) && __GNUC__ == 12
#define GORO_GCC_12 1
#else
#define GORO_GCC_12 0
#endif

// State that the whole process shares, even between libraries built with hidden visibility.
#define GORO_SHARED __attribute__((visibility("default")))

// On the few entry points of hot paths, which compilers otherwise leave as chains of small calls.
#define GORO_FLATTEN [[gnu::flatten]]

// On the steps below those, since Clang flattens one level only.
#if defined(__clang__)
#define GORO_STEP __attribute__((flatten))
#else
#define GORO_STEP
#endif

// For a test inside a condition or a returned value, where `[[likely]]` does not reach.
#define GORO_USUALLY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#define GORO_RARELY(condition) __builtin_expect(static_cast<bool>(condition), 0)

// On a coroutine or a heavy user of templates, and on what calls it, so that only the programs
// which use it compile it. GCC generates code for an inline coroutine in every translation unit.
#define GORO_ON_DEMAND template <class = void>

#define GORO_AWAITABLE nodiscard("this does nothing until it is awaited: write co_await before it")

#if defined(__clang__)
#define GORO_BORROWED [[clang::lifetimebound]]
#else
#define GORO_BORROWED
#endif

#if defined(__SANITIZE_ADDRESS__)
#define GORO_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define GORO_ASAN 1
#endif
#endif
