#pragma once

#include "ir/group.h"
#include "passes/passes.h"
#include "runtime/observer.h"

namespace headrace::engine {

runtime::StepInfoPtr describe(const ir::Graph& graph, const ir::Group& group,
                              const passes::LoopNotes& notes);

}  // namespace headrace::engine
