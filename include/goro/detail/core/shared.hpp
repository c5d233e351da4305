// The reference count behind handles. Unlike `std::shared_ptr` it is one word, which matters in
// every frame that holds a channel, and its count shares a cache line with the object's lock.
#pragma once

#include <goro/detail/os/atomic.hpp>

#include <utility>

namespace goro::detail {

class counted {
 public:
  void add_reference() noexcept { references_.fetch_add(1, relaxed); }

  /// True for the last one. Each drop releases, and the last acquires, the writes to the object.
  /// A sole owner needs no read-modify-write, since nobody else can copy its handle.
  [[nodiscard]] bool drop_reference() noexcept {
    return references_.load(acquire) == 1 || references_.fetch_sub(1, acq_rel) == 1;
  }

  [[nodiscard]] std::uint32_t references() const noexcept { return references_.load(acquire); }

 protected:
  /// For a `destroy` that hands the object on instead.
  void revive(std::uint32_t references) noexcept { references_.store(references, relaxed); }

 private:
  atomic<std::uint32_t> references_{1};
};

/// Owns one reference to a `counted` object. The last calls `T::destroy` if there is one.
template <class T>
class shared {
 public:
  shared() = default;
  /// Adopts the reference that the object was born with.
  explicit shared(T* fresh) noexcept : object_(fresh) {}
  shared(const shared& other) noexcept : object_(other.object_) {
    if (object_) object_->add_reference();
  }
  shared(shared&& other) noexcept : object_(other.detach()) {}
  shared& operator=(shared other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~shared() {
    T* const object = object_;
    if (!object) return;
    static_cast<T* volatile&>(object_) = nullptr;  // Or a dump may count it: see suspects.hpp.
    if (object->drop_reference()) destroy(object);
  }

  static shared share(T& object) noexcept {
    object.add_reference();
    return shared(&object);
  }

  /// Gives up the reference without dropping it.
  T* detach() noexcept { return std::exchange(object_, nullptr); }

  [[nodiscard]] T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  friend bool operator==(const shared&, const shared&) = default;

 private:
  [[gnu::noinline]] static void destroy(T* object) noexcept {
    if constexpr (requires { T::destroy(object); }) {
      T::destroy(object);
    } else {
      delete object;
    }
  }

  T* object_ = nullptr;
};

}  // namespace goro::detail
