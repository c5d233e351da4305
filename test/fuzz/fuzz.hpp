// What the libFuzzer targets share. scripts/fuzz builds and runs them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#define MUST(...) ::fuzz::must(static_cast<bool>(__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)

/// Begins the body of a target, which has a `std::string_view input`.
#if defined(__clang_analyzer__)  // The linter reads all of the targets as one program.
#define FUZZ_TARGET void try_input(std::string_view input)
#else
#define FUZZ_TARGET                                                                   \
  static void try_input(std::string_view input);                                      \
  extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) { \
    try_input({reinterpret_cast<const char*>(data), size});                           \
    return 0;                                                                         \
  }                                                                                   \
  static void try_input(std::string_view input)
#endif

namespace fuzz {

inline void must(bool holds, const char* file, int line, const char* what) {
  if (holds) return;
  (void)std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, what);
  std::abort();
}

/// Takes a byte from the end of the input, so that its text stays in one piece. 0 if it is empty.
inline std::size_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<unsigned char>(input.back());
  input.remove_suffix(1);
  return byte;
}

/// Choices that one byte of the input decides.
class dice {
 public:
  explicit dice(std::size_t seed) : state_(seed) {}

  std::size_t below(std::size_t bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 33) % bound;
  }

 private:
  std::uint64_t state_;
};

}  // namespace fuzz
