#pragma once

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "sluice/macros.hpp"

// A std::shared_ptr that the headers hold without naming its type. Its definition brings <ostream>
// along, which is a sixth of the time that jobs.hpp would add to a file's compilation.

namespace sluice::detail {

/// The part that is compiled into the library.
class SLUICE_API untyped_owner {
 public:
  untyped_owner() noexcept;
  /// Calls `destroy` at once if it throws.
  untyped_owner(void* object, void (*destroy)(void*));
  untyped_owner(const untyped_owner& other) noexcept;
  untyped_owner(untyped_owner&& other) noexcept;
  untyped_owner& operator=(untyped_owner other) noexcept;
  ~untyped_owner();

  explicit operator bool() const noexcept { return object_ != nullptr; }
  bool operator==(const untyped_owner& other) const noexcept { return object_ == other.object_; }

 protected:
  template <template <class> class Shared>
  explicit untyped_owner(Shared<void> pointer) noexcept : object_(pointer.get()) {
    ::new (storage_) Shared<void>(std::move(pointer));
  }

  void* object_;
  alignas(void*) std::byte storage_[2 * sizeof(void*)];  // A std::shared_ptr<void>.
};

template <class T>
class shared_owner : public untyped_owner {
 public:
  shared_owner() = default;

  /// Takes over an object that `new` has made. Its shared_from_this() works, if it has one.
  template <class Made>
  static shared_owner adopt(Made* object) {
    static_assert(std::is_void_v<T> || std::is_same_v<T, Made>);
    if constexpr (requires { shared_owner(decltype(object->shared_from_this())(object)); }) {
      return decltype(object->shared_from_this())(object);
    } else {
      return {object, &destroy<Made>};
    }
  }

  /// These two convert from and to a std::shared_ptr.
  template <template <class> class Shared, class From>
    requires requires { typename Shared<From>::weak_type; }
  shared_owner(Shared<From> pointer) noexcept
      : untyped_owner(Shared<void>(Shared<T>(std::move(pointer)))) {}

  template <template <class> class Shared>
    requires requires { typename Shared<T>::weak_type; }
  operator Shared<T>() const noexcept {
    return {*std::launder(reinterpret_cast<const Shared<void>*>(storage_)), get()};
  }

  T* get() const noexcept { return static_cast<T*>(object_); }
  T* operator->() const noexcept { return get(); }
  std::add_lvalue_reference_t<T> operator*() const noexcept { return *get(); }

 private:
  shared_owner(void* object, void (*deleter)(void*)) : untyped_owner(object, deleter) {}

// The object is of exactly that type.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdelete-non-virtual-dtor"
  template <class Made>
  static void destroy(void* object) {
    delete static_cast<Made*>(object);
  }
#pragma GCC diagnostic pop
};

}  // namespace sluice::detail
