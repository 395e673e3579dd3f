#include "engine/stages/pending_build.h"

#include "runtime/pool.h"
#include "runtime/waiting.h"

namespace headrace::engine {

bool PendingBuild::is_worth_awaiting() const {
  return is_finished_ == 0 && generation_ == fork_generation() &&
         builder_ != std::this_thread::get_id();
}

void PendingBuild::await(Workers& workers) {
  while (is_worth_awaiting()) {
    {
      const runtime::Resting resting;
      runtime::sleep_for(is_finished_, 0, 50 * runtime::kMillisecond);
    }
    workers.poll();
  }
}

void PendingBuild::finish() {
  is_finished_ = 1;
  runtime::wake(is_finished_);
}

}  // namespace headrace::engine
