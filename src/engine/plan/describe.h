#pragma once

#include "ir/group.h"
#include "passes/passes.h"
#include "runtime/open_step_info.h"

namespace headrace::engine {

runtime::StepInfoPtr describe(const ir::Graph& graph, const ir::Group& group,
                              const passes::LoopNotes& notes);

/// The same for any sizes, given the result of `describe`. Null if the graph has no open extents.
std::shared_ptr<const runtime::OpenStepInfo> describe_open(const ir::Graph& graph,
                                                           const ir::Group& group,
                                                           const runtime::StepInfoPtr& example,
                                                           SizeProgramWriter& sizes);

/// The number to which a group's time is proportional, such as the multiplications of a product.
Extent units_of_work(const ir::Graph& graph, const ir::Group& group);

}  // namespace headrace::engine
