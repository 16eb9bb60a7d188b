#include "executor/parallel_for.hpp"

#include <atomic>
#include <deque>
#include <latch>

namespace sluice::detail {
namespace {

class parallel_helper final : public task {
 public:
  parallel_helper(const std::function<void()>& help, std::latch& left) : help_(help), left_(left) {}

  next_step work() noexcept override {
    help_();
    left_.count_down();
    return next_step::gone();
  }

 private:
  const std::function<void()>& help_;
  std::latch& left_;
};

}  // namespace

void parallel_for(worker_pool& workers, std::size_t helpers, std::size_t count,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next{0};
  const std::function<void()> help = [&] {
    for (std::size_t index = 0; (index = next++) < count;) body(index);
  };
  std::latch left(static_cast<std::ptrdiff_t>(helpers));
  std::deque<parallel_helper> tasks;
  while (tasks.size() < helpers) tasks.emplace_back(help, left);
  for (task& each : tasks) workers.post(each);
  workers.wake_helpers(helpers);
  help();
  for (task& each : tasks) {
    if (workers.withdraw(each)) left.count_down();
  }
  left.wait();
}

}  // namespace sluice::detail
