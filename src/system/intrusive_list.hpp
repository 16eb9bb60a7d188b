#pragma once

#include <cstddef>
#include <utility>

namespace sluice::detail {

template <class T>
struct list_hook {
  T* previous = nullptr;
  T* next = nullptr;
};

/// A doubly linked list whose links are in its items, so that no operation allocates or throws. It
/// owns nothing, and an item is in at most one list for each of its hooks.
template <class T, list_hook<T> T::* Hook>
class intrusive_list {
 public:
  struct iterator {
    T& operator*() const { return *item; }
    void operator++() { item = after(*item); }
    bool operator==(const iterator&) const = default;

    T* item;
  };

  intrusive_list() = default;
  intrusive_list(intrusive_list&& other) noexcept
      : first_(std::exchange(other.first_, nullptr)),
        last_(std::exchange(other.last_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}

  bool empty() const { return first_ == nullptr; }
  std::size_t size() const { return size_; }
  iterator begin() const { return {first_}; }
  iterator end() const { return {nullptr}; }

  // These return null where there is no such item.
  T* first() const { return first_; }
  T* last() const { return last_; }
  static T* after(const T& item) { return (item.*Hook).next; }
  static T* before(const T& item) { return (item.*Hook).previous; }
  T* pop_front() {
    T* const item = first_;
    if (item != nullptr) erase(*item);
    return item;
  }

  /// Takes out `wanted` if it is among the first few, and otherwise the first. `wanted` is only
  /// compared, so it may be any address. The list must not be empty.
  T& pop_preferring(const T* wanted) {
    constexpr int looked_at = 8;
    T* item = first_;
    for (int i = 1; i < looked_at && item != nullptr && item != wanted; ++i) item = after(*item);
    T& chosen = item != nullptr && item == wanted ? *item : *first_;
    erase(chosen);
    return chosen;
  }

  /// With a null `place`, the item becomes the first.
  void insert_after(T* place, T& item) {
    T*& forward = place != nullptr ? (place->*Hook).next : first_;
    item.*Hook = {place, forward};
    (forward != nullptr ? (forward->*Hook).previous : last_) = &item;
    forward = &item;
    ++size_;
  }
  void push_front(T& item) { insert_after(nullptr, item); }
  void push_back(T& item) { insert_after(last_, item); }

  /// The item must be in this list.
  void erase(T& item) {
    const auto [previous, next] = item.*Hook;
    (previous != nullptr ? (previous->*Hook).next : first_) = next;
    (next != nullptr ? (next->*Hook).previous : last_) = previous;
    --size_;
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace sluice::detail
