#pragma once

#include <unordered_map>

#include "codegen/codegen.h"
#include "runtime/plan.h"
#include "tile/schedule.h"

namespace headrace::engine {

/// The kernels of a stage and its nested plans. Groups of one form, such as a model's layers, are
/// scheduled and compiled once.
class KernelSet {
 public:
  explicit KernelSet(const tile::Options& options) : options_(options) {}

  /// A kernel that `runs_alone`, as those in a tile do, is not divided for other threads.
  const tile::Scheduled& schedule(const ir::Graph& graph, const ir::Group& group,
                                  const std::string& name, bool runs_alone);
  /// Notes a step, which must not move, whose machine code `compile` will fill in.
  void await(runtime::Step& step, const tile::Scheduled& scheduled) {
    waiting_.emplace_back(&step, &scheduled);
  }
  /// Gives what keeps the machine code alive.
  std::vector<std::shared_ptr<const void>> compile(Workers& workers);

 private:
  tile::Options options_;
  std::unordered_map<std::string, tile::Scheduled> by_form_;
  std::vector<std::pair<runtime::Step*, const tile::Scheduled*>> waiting_;
};

}  // namespace headrace::engine
