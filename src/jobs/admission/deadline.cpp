#include "jobs/admission/deadline.hpp"

#include <memory>

namespace sluice::detail {

void deadline_timer::start(std::unique_ptr<deadline_timer> made) noexcept {
  job& record = made->job_.record();
  if (record.is_done()) return;
  deadline_timer& timer = *made.release();
  timer.token_ = timer.services_.shutdown.token();
  timer.services_.workers.schedule(timer, next_step::poll_at(record.deadline));
  record.listen(timer);
}

next_step deadline_timer::work() noexcept {
  job& record = job_.record();
  if (!dispatcher_.stop(record, stop_reason::deadline)) {
    if (dispatch* const found = dispatcher::dispatch_of(record)) found->expire(record);
  }
  token_ = {};
  drop(1);
  return next_step::gone();
}

void deadline_timer::notify() noexcept {
  const bool is_withdrawn = services_.workers.withdraw(*this);
  if (is_withdrawn) token_ = {};
  drop(is_withdrawn ? 2 : 1);
}

void deadline_timer::drop(int shares) {
  if (shares_.fetch_sub(shares, std::memory_order_acq_rel) == shares) delete this;
}

}  // namespace sluice::detail
