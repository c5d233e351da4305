#pragma once

#include <goro/detail/os/atomic.hpp>

namespace goro::detail {

/// Asks a constructor to leave out what is written before it is read, where the stores would show.
inline constexpr struct unset_t {
} unset;

struct list_node {
  constexpr list_node() noexcept : next(nullptr), previous(nullptr) {}
  explicit list_node(unset_t) noexcept {}

  list_node* next;  ///< Null while the node is in no list.
  list_node* previous;

  [[nodiscard]] bool linked() const noexcept { return next != nullptr; }
};

/// An intrusive circular list, one word in size. Its user supplies the lock; without it, only
/// `empty` may be called, as a hint.
template <class T>
class list {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
  [[nodiscard]] T* front() const noexcept { return static_cast<T*>(first()); }
  [[nodiscard]] T* back() const noexcept {
    return empty() ? nullptr : static_cast<T*>(first()->previous);
  }
  [[nodiscard]] T* after(const T& node) const noexcept {
    return node.list_node::next == first() ? nullptr : static_cast<T*>(node.list_node::next);
  }

  void push_back(list_node& node) noexcept {
    if (list_node* const head = first()) {
      node.next = head;
      node.previous = head->previous;
      head->previous->next = &node;
      head->previous = &node;
    } else {
      node.next = node.previous = &node;
      first_ = &node;
    }
  }

  void push_front(list_node& node) noexcept {
    push_back(node);
    first_ = &node;
  }

  void erase(list_node& node) noexcept {
    if (node.next == &node) {
      first_ = nullptr;
    } else {
      node.previous->next = node.next;
      node.next->previous = node.previous;
      if (first() == &node) first_ = node.next;
    }
    node.next = nullptr;
  }

  void erase_if_linked(list_node& node) noexcept {
    if (node.linked()) erase(node);
  }

  T* pop_front() noexcept {
    T* const node = front();
    if (node) erase(*node);
    return node;
  }

 private:
  [[nodiscard]] list_node* first() const noexcept { return first_; }

  hint<list_node*> first_;
};

}  // namespace goro::detail
