#include "sluice/error.hpp"

#include <memory>
#include <utility>

namespace sluice {

const char* to_string(errc code) noexcept {
  switch (code) {
    case errc::invalid_argument:
      return "invalid_argument";
    case errc::no_device:
      return "no_device";
    case errc::unsupported:
      return "unsupported";
    case errc::too_large:
      return "too_large";
    case errc::out_of_memory:
      return "out_of_memory";
    case errc::launch_failed:
      return "launch_failed";
    case errc::job_threw:
      return "job_threw";
    case errc::callback_threw:
      return "callback_threw";
    case errc::cancelled:
      return "cancelled";
    case errc::dependency_failed:
      return "dependency_failed";
    case errc::deadline_exceeded:
      return "deadline_exceeded";
    case errc::shut_down:
      return "shut_down";
    case errc::device_lost:
      return "device_lost";
    case errc::driver_error:
      return "driver_error";
    case errc::forked:
      return "forked";
    case errc::no_thread:
      return "no_thread";
    case errc::file_error:
      return "file_error";
  }
  return "unknown";
}

error::error(errc code, const std::string& message, error_details details)
    : std::runtime_error(message),
      code_(code),
      details_(std::make_shared<error_details>(std::move(details))) {}

}  // namespace sluice
