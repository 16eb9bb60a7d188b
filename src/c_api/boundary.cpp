#include "c_api/boundary.hpp"

#include <array>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "system/failure.hpp"

namespace sluice::c_api {
namespace {

// Plain data, which still works in exit hooks and in the destructors of thread-locals.
thread_local std::array<char, 4096> last_message{};
thread_local int32_t last_driver_status = 0;
thread_local int32_t last_errno = 0;

int32_t errno_behind(const std::exception_ptr& cause) try {
  if (cause) std::rethrow_exception(cause);
  return 0;
} catch (const std::system_error& refusal) {
  return refusal.code().category() == std::generic_category() ? refusal.code().value() : 0;
} catch (const error& earlier) {
  return errno_behind(earlier.cause());
} catch (...) {
  return 0;
}

sluice_status keep(sluice_status status, const char* message, int32_t driver_status,
                   const std::exception_ptr& cause = {}) {
  std::snprintf(last_message.data(), last_message.size(), "%s", message);
  last_driver_status = driver_status;
  last_errno = errno_behind(cause);
  return status;
}

}  // namespace

sluice_status keep_current_error() noexcept try {
  detail::out_of_host_memory();  // No runtime may have made it yet.
  const error thrown = detail::current_error(errc::invalid_argument);
  return keep(static_cast<sluice_status>(thrown.code()), thrown.what(), thrown.driver_status(),
              thrown.cause());
} catch (...) {
  return keep(SLUICE_OUT_OF_MEMORY, "out of host memory", 0);
}

sluice_status keep_not_ready() noexcept {
  return keep(SLUICE_NOT_READY, "the job has not ended", 0);
}

void reject(const std::string& problem) { throw error(errc::invalid_argument, problem); }

std::chrono::duration<double> time_limit(double seconds) {
  if (std::isnan(seconds)) reject("a time limit is not a number");
  return seconds < 0 ? std::chrono::duration<double>::max()
                     : std::chrono::duration<double>(seconds);
}

void check_size(std::size_t size, std::size_t first_size, const char* name) {
  constexpr std::size_t largest = 1024;
  if (size >= first_size && size <= largest) return;
  reject(std::string(name) + ".size is " + std::to_string(size) + "; set it to sizeof the struct");
}

}  // namespace sluice::c_api

const char* sluice_version() { return SLUICE_VERSION; }

const char* sluice_status_name(sluice_status status) {
  if (status == SLUICE_OK) return "ok";
  if (status == SLUICE_NOT_READY) return "not_ready";
  return sluice::to_string(static_cast<sluice::errc>(status));
}

const char* sluice_last_error() { return sluice::c_api::last_message.data(); }

int32_t sluice_last_driver_status() { return sluice::c_api::last_driver_status; }

int32_t sluice_last_errno() { return sluice::c_api::last_errno; }
