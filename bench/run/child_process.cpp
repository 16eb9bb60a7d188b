#include "child_process.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "../session.hpp"

namespace sluice::bench {

// A socket, since writing to a pipe whose reader has died would kill the benchmark.
child_process::child_process(std::vector<std::string> command) : name_(command.back()) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& each) { return each.data(); });
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0,
          "a socket can be made");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int problem =
      posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (problem != 0) close(ends[0]);
  require(problem == 0, command.front() + " can be started");
  socket_ = ends[0];
}

std::string child_process::ask(const std::string& line) {
  const std::string text = line + '\n';
  send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
  std::string answer = read_line();
  require(!answer.empty(), name_ + " answers");
  return answer;
}

std::string child_process::finish() {
  shutdown(socket_, SHUT_WR);
  std::string text;
  for (std::string line = read_line(); !line.empty(); line = read_line()) text += line;
  require(end() == 0, name_ + " succeeds");
  return text;
}

std::string child_process::read_line() const {
  std::string line;
  for (char next = 0; next != '\n' && read(socket_, &next, 1) == 1;) line += next;
  return line;
}

int child_process::end() {
  int status = 1;
  if (socket_ < 0) return status;
  close(std::exchange(socket_, -1));
  waitpid(pid_, &status, 0);
  return status;
}

}  // namespace sluice::bench
