#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace sluice::bench {

/// A running program whose input and output are lines of text.
class child_process {
 public:
  explicit child_process(std::vector<std::string> command);
  child_process(const child_process&) = delete;
  child_process& operator=(const child_process&) = delete;
  ~child_process() { end(); }

  /// Sends a line, and returns the next one that the program prints.
  std::string ask(const std::string& line);
  /// Ends its input and returns the rest of its output. Throws unless it then succeeds.
  std::string finish();

 private:
  /// With its line end. Empty at the end of the output.
  std::string read_line() const;
  /// Returns the status that waitpid() gives.
  int end();

  std::string name_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace sluice::bench
