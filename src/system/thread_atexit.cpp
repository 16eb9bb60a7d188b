// The library and the recorder learn of exit() from a thread_local object, which glibc destroys
// before all else. A libstdc++ that was built for an old glibc, as conda's is, destroys it from an
// atexit handler instead, and so too late. Each of them links this file, to go straight to glibc.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the ABI's names.
extern "C" int __cxa_thread_atexit_impl(void (*destroy)(void*), void* object, void* library);

extern "C" [[gnu::visibility("hidden")]] int __cxa_thread_atexit(void (*destroy)(void*),
                                                                 void* object,
                                                                 void* library) noexcept {
  return __cxa_thread_atexit_impl(destroy, object, library);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
