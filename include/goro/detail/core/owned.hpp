// Sole ownership of what `new` made. A `std::unique_ptr` brings a `std::tuple` and some thirty
// functions for each type, which every program that includes goro would have to compile.
#pragma once

#include <goro/base/config.hpp>

#include <utility>

namespace goro::detail {

template <class T>
class owned {
 public:
  owned() = default;
  explicit owned(T* fresh) noexcept : object_(fresh) {}
  owned(owned&& other) noexcept : object_(other.release()) {}
  owned& operator=(owned&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~owned() { delete object_; }

  void reset(T* fresh = nullptr) noexcept { delete std::exchange(object_, fresh); }
  T* release() noexcept { return std::exchange(object_, nullptr); }

  [[nodiscard]] T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace goro::detail
