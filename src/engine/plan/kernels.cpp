#include "engine/plan/kernels.h"

#include <map>

#include "base/hash.h"

namespace headrace::engine {
namespace {

/// Hashes what a group computes from its inputs, whichever nodes those are.
class Form {
 public:
  Form(const ir::Graph& graph, const ir::Group& group) : graph_(graph) {
    for (const ir::Group::Input& input : group.inputs) {
      const ir::Node& node = graph[input.node];
      const uint64_t kind =
          static_cast<uint64_t>(node.type.dtype) * 2 + (node.prim == ir::Prim::Constant ? 1 : 0);
      const uint64_t position = hashes_.size();
      hashes_[input.node] = hash_mix(hash_mix(position, kind), node.type.shape);
    }
    hash_ = hash_mix(static_cast<uint64_t>(group.kind), group.row_length);
    for (ir::Id output : group.outputs) hash_ = hash_mix(hash_, of(output));
  }
  uint64_t hash() const { return hash_; }

 private:
  uint64_t of(ir::Id id) {
    if (const auto known = hashes_.find(id); known != hashes_.end()) return known->second;
    const ir::Node& node = graph_[id];
    const bool in_place = node.prim == ir::Prim::DynamicUpdate || node.prim == ir::Prim::Scatter;
    uint64_t hash = ir::shallow_hash(node);
    for (size_t i = in_place ? 1 : 0; i < node.inputs.size(); ++i)
      hash = hash_mix(hash, of(node.inputs[i]));
    return hashes_[id] = hash;
  }

  const ir::Graph& graph_;
  std::unordered_map<ir::Id, uint64_t> hashes_;
  uint64_t hash_ = 0;
};

}  // namespace

const tile::Scheduled& KernelSet::schedule(const ir::Graph& graph, const ir::Group& group,
                                           const std::string& name) {
  const auto [entry, is_new] = by_form_.try_emplace(Form(graph, group).hash());
  if (is_new) {
    entry->second = tile::schedule(graph, group, options_);
    entry->second.kernel.name = name;
  }
  return entry->second;
}

std::vector<std::shared_ptr<const void>> KernelSet::compile(Workers& workers) {
  std::vector<const tile::Kernel*> kernels;
  std::map<const tile::Scheduled*, size_t> position;
  for (const auto& [step, scheduled] : waiting_) {
    if (position.emplace(scheduled, kernels.size()).second) kernels.push_back(&scheduled->kernel);
  }
  std::vector<codegen::Code> codes = codegen::compile(
      kernels, options_.general ? codegen::Reuse::General : codegen::Reuse::Exact, workers);
  runtime::Observer* observer = runtime::observer();
  for (const auto& [step, scheduled] : waiting_) {
    codegen::Code& code = codes[position[scheduled]];
    std::get<runtime::KernelStep>(step->work).fn = code.fn;
    if (observer != nullptr) observer->compiled(step->info, code.cache_hit, code.seconds);
    code.cache_hit = true;
    code.seconds = 0;
  }
  std::vector<std::shared_ptr<const void>> owners;
  owners.reserve(codes.size());
  for (codegen::Code& code : codes) owners.push_back(std::move(code.owner));
  return owners;
}

}  // namespace headrace::engine
