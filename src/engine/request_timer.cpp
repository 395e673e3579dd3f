#include "engine/request_timer.h"

#include <fmt/core.h>

#include <map>
#include <new>
#include <utility>

#include "lower/graph/program.h"
#include "observe/events.h"

namespace headrace::engine {
namespace {

using lower::Request;

thread_local RequestTimer* innermost = nullptr;

/// Profiles tell steps apart by address, so equal descriptions share one.
runtime::StepInfoPtr interned(const char* kind, const ir::Origin& origin, const std::string& note) {
  constexpr size_t kMostKept = 4096;
  thread_local std::map<std::string, runtime::StepInfoPtr> known;
  if (known.size() >= kMostKept) known.clear();
  runtime::StepInfoPtr& info = known[fmt::format("{}\n{}\n{}", origin.node, origin.op, note)];
  if (!info) {
    info = std::make_shared<runtime::StepInfo>(runtime::StepInfo{
        .kind = kind, .name = origin.node, .sources = {{origin.node, origin.op}}, .note = note});
  }
  return info;
}

}  // namespace

RequestTimer::RequestTimer(const Request& request, const lower::Program& program, bool wanted)
    : request_(&request), program_(&program) {
  if (runtime::observer().load(std::memory_order_relaxed) == nullptr || !wanted || !request.origin)
    return;
  outer_ = std::exchange(innermost, this);
  observe::PhaseScope::open(begin_, accounted_);
}

RequestTimer::~RequestTimer() {
  if (begin_ == 0) return;
  innermost = outer_;
  if (outer_ != nullptr && !outer_->inner_) outer_->inner_ = inner_ ? inner_ : request_->origin;
  try {
    report();
  } catch (const std::bad_alloc&) {  // The call matters more than its record.
  }
}

void RequestTimer::report() const {
  const ir::Origin& origin = *request_->origin;
  if (program_->fallback_ops.contains(origin.op)) {
    const bool input =
        origin.op.starts_with("IteratorGetNext") || origin.op.find(">Data>") != std::string::npos;
    observe::PhaseScope::close(input ? observe::Phase::Input : observe::Phase::Fallback, origin.op,
                               begin_, accounted_);
    return;
  }
  const bool loop = request_->kind == Request::Kind::Loop;
  std::string note;
  if (loop) {
    note = inner_ ? fmt::format("{} ({}) runs outside the compiled code", inner_->op, inner_->node)
                  : "a shape in it changes between iterations, or depends on its values";
  }
  const char* kind = loop ? "loop" : request_->kind == Request::Kind::Branch ? "case" : "extern";
  observe::close_step(interned(kind, origin, note), begin_, accounted_);
}

}  // namespace headrace::engine
