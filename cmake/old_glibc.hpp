// The system calls that glibc wraps only since 2.30. On an older one, such as RHEL 8's, the build
// puts this file before every source.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

inline pid_t gettid() noexcept { return static_cast<pid_t>(syscall(SYS_gettid)); }

inline ssize_t getdents64(int folder, void* entries, size_t size) noexcept {
  return syscall(SYS_getdents64, folder, entries, size);
}
