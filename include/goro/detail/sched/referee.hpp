// What the rest of the runtime knows of a simulation. It is all on paths that are rarely taken.
#pragma once

#include <goro/base/errors.hpp>
#include <goro/detail/os/clock.hpp>

#include <exception>

namespace goro::detail {

/// Hears, on the simulation's thread, of what would abort a real runtime.
class referee {
 public:
  virtual ~referee() = default;

  virtual void note_panic(const std::exception_ptr& error) noexcept = 0;
  virtual void note_bug(const char* message) noexcept = 0;
};

inline constexpr const char* refusal_of_io =
    "real I/O is not possible in a simulation: use goro::memory_stream_pair";

/// For whatever would let the world outside into a simulation.
inline void refuse_real_io() {
  if (is_simulating()) [[unlikely]]
    throw panic(std::string("goro: ") + refusal_of_io);
}

}  // namespace goro::detail
