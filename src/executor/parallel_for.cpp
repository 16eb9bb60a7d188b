#include "executor/parallel_for.hpp"

#include <atomic>
#include <deque>
#include <latch>

#include "executor/function_task.hpp"

namespace sluice::detail {

void parallel_for(worker_pool& workers, std::size_t helpers, std::size_t count,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next{0};
  const auto help = [&] {
    for (std::size_t index = 0; (index = next++) < count;) body(index);
  };
  std::latch left(static_cast<std::ptrdiff_t>(helpers));
  std::deque<function_task> tasks;
  while (tasks.size() < helpers) {
    tasks.emplace_back([&] {
      help();
      left.count_down();
    });
  }
  for (task& each : tasks) workers.post(each);
  workers.wake_helpers(helpers);
  help();
  for (task& each : tasks) {
    if (workers.withdraw(each)) left.count_down();
  }
  left.wait();
}

}  // namespace sluice::detail
