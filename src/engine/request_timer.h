#pragma once

#include <cstdint>

#include "lower/stages/stage.h"

namespace headrace::engine {

/// While it lives, logs and profiles count the time as that of a request, which no plan reports:
/// an op that runs between stages, or a loop that the runner drives.
class RequestTimer {
 public:
  /// Without `wanted` it does nothing, and the time goes to what encloses it.
  RequestTimer(const lower::Request& request, const lower::Program& program, bool wanted);
  RequestTimer(const RequestTimer&) = delete;
  RequestTimer& operator=(const RequestTimer&) = delete;
  ~RequestTimer();

 private:
  void report() const;

  const lower::Request* request_;
  const lower::Program* program_;
  RequestTimer* outer_ = nullptr;
  ir::OriginPtr inner_;  ///< The first request that was served inside this one.
  int64_t begin_ = 0, accounted_ = 0;
};

}  // namespace headrace::engine
