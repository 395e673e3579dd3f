#include "engine/plan/kernels.h"

#include <map>

#include "passes/passes.h"

namespace headrace::engine {

const tile::Scheduled& KernelSet::schedule(const ir::Graph& graph, const ir::Group& group,
                                           const std::string& name, bool runs_alone) {
  const tile::Form form(graph, group);
  tile::Options options = options_;
  // Only a product's tasks depend on the number of threads.
  if (runs_alone && group.kind == ir::Group::Kind::Dot) options.threads = 1;
  const auto [entry, is_new] =
      by_form_.try_emplace(fmt::format("{} {}", options.threads, form.key()));
  if (is_new) {
    entry->second = tile::schedule(form.isolated(), options);
    entry->second.kernel.name = name;
  } else {
    passes::log_firing("share_kernels");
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
      kernels, options_.sizes_vary ? codegen::Reuse::General : codegen::Reuse::Exact, workers);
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
