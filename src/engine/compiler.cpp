#include "engine/compiler.h"

#include <atomic>
#include <cstdlib>

#include "base/dump.h"
#include "base/versioned.h"
#include "engine/plan/planner.h"
#include "engine/precision_choice.h"
#include "passes/complex/pairs.h"
#include "passes/complex/split.h"
#include "runtime/pool.h"

namespace headrace::engine {
namespace {

class Planned final : public Executable {
 public:
  Planned(runtime::PlanPtr plan, std::shared_ptr<runtime::ArenaCache> arenas,
          const std::unordered_map<ConstantPtr, int>& weights)
      : plan_(std::move(plan)), arenas_(std::move(arenas)), weights_(weights.size()) {
    for (const auto& [weight, index] : weights) weights_[index] = weight;
  }
  std::span<const ConstantPtr> weights() const override { return weights_; }
  void run(const runtime::Invocation& call) const override {
    runtime::execute(*plan_, call, *arenas_);
  }

 private:
  runtime::PlanPtr plan_;
  std::shared_ptr<runtime::ArenaCache> arenas_;
  std::vector<ConstantPtr> weights_;
};

/// A stage with complex numbers, whose plan takes and gives their pairs.
class OnPairs final : public Executable {
 public:
  OnPairs(std::shared_ptr<const Executable> planned, passes::ComplexFlags results)
      : planned_(std::move(planned)), results_(std::move(results)) {}
  std::span<const ConstantPtr> weights() const override { return planned_->weights(); }
  void run(const runtime::Invocation& call) const override {
    std::vector<Tensor> pairs;
    pairs.reserve(call.arguments.size());
    for (const Tensor& argument : call.arguments) pairs.push_back(passes::paired(argument));
    runtime::Invocation inner = call;
    inner.arguments = pairs;
    planned_->run(inner);
    for (size_t r = 0; r < results_.size(); ++r) {
      if (results_[r]) call.results[r] = passes::unpaired(call.results[r]);
    }
  }

 private:
  std::shared_ptr<const Executable> planned_;
  passes::ComplexFlags results_;
};

/// Verifies and dumps the forms of one stage, where the environment asks for that.
class Watcher {
 public:
  Watcher()
      : dumps_(!dump_folder().empty()),
        verifies_(dumps_ || std::getenv("HEADRACE_VERIFY") != nullptr) {
    static std::atomic<int> stages = 0;
    stage_ = stages++;
  }
  void graph(std::string_view pass, const ir::Graph& graph) {
    if (dumps_) write(pass, ir::to_text(graph));
    if (verifies_) ir::verify(graph);
  }
  void plan(const runtime::Plan& plan) {
    if (dumps_) write("plan", runtime::to_text(plan));
  }

 private:
  void write(std::string_view name, const std::string& text) {
    write_dump(fmt::format("stage{:03}.{:02}.{}.txt", stage_, count_++, name), text);
  }

  bool dumps_;
  bool verifies_;
  int stage_ = 0;
  int count_ = 0;
};

}  // namespace

struct Compiler::Caches {
  tile::Target target;
  passes::DerivedConstants derived;
  std::shared_ptr<runtime::ArenaCache> arenas = std::make_shared<runtime::ArenaCache>();
  ForkSafe<> weights_mutex;
  /// By the variable, and whether its weights look learnt.
  std::map<std::pair<int, bool>, ConstantPtr> weights;
};

Compiler::Compiler(const tile::Target* target) : caches_(std::make_unique<Caches>()) {
  caches_->target = target != nullptr ? *target : codegen::host_target();
}
Compiler::~Compiler() = default;

ConstantPtr Compiler::weight_for(int variable, const Tensor& value, bool looks_learnt) {
  const std::lock_guard lock(caches_->weights_mutex);
  ConstantPtr& weight = caches_->weights[{variable, looks_learnt}];
  if (!weight || weight->dtype() != value.dtype() || weight->shape() != value.shape())
    weight = Versioned::of_variable(variable, value.dtype(), value.shape(), looks_learnt);
  return weight;
}

std::shared_ptr<const Executable> Compiler::compile(ir::GraphPtr graph,
                                                    const CompileOptions& options,
                                                    Workers& workers) {
  const int64_t start = runtime::now();
  Watcher watcher;
  watcher.graph("lowered", *graph);
  passes::ComplexFlags complex_results;
  for (ir::Id id : graph->results()) complex_results.push_back(is_complex((*graph)[id].type.dtype));
  ir::GraphPtr real = passes::split_complex(graph, caches_->derived);
  const bool was_split = real != graph;
  graph = std::move(real);
  if (was_split) watcher.graph("split_complex", *graph);
  const tile::Target& target = caches_->target;
  const passes::Cpu cpu{target.vector_bytes, target.vector_registers, target.l1_bytes,
                        target.l2_bytes, target.features};
  passes::PassContext passes{caches_->derived, workers, {cpu, workers.threads()}};
  passes.watch = [&](std::string_view pass, const ir::Graph& result) {
    watcher.graph(pass, result);
  };
  if (choice_ != nullptr) {
    passes.request = {choice_->precision(),
                      [this](const std::string& node) { return choice_->keeps(node); },
                      [this](const std::string& node) { choice_->note_reduced(node); }};
  }
  if (options.folds_heavy_constants) {
    passes.compute = [&](ir::GraphPtr steps, std::span<const Tensor> arguments) {
      std::vector<Tensor> results(steps->results().size());
      Compiler(&target)
          .compile(std::move(steps), {.gives_final_results = false, .folds_heavy_constants = false},
                   workers)
          ->run({arguments, results, workers});
      return results;
    };
  }
  KernelSet kernels(
      {.target = caches_->target, .threads = workers.threads(), .sizes_vary = options.shapes_vary});
  Planning planning{passes, kernels, std::min(workers.threads(), runtime::max_branches())};
  const bool has_open_extents = graph->has_open_extents();
  const std::vector<ir::Alias> aliases = graph->aliases();
  const std::shared_ptr<runtime::Plan> plan =
      make_plan(std::move(graph), aliases, planning,
                {.top = true, .gives_final_results = options.gives_final_results});
  plan->keep_alive.insert(plan->keep_alive.end(), passes.held.begin(), passes.held.end());
  plan->sizes = planning.sizes.finish();
  if (has_open_extents) passes::log_firing("open_extents");
  watcher.plan(*plan);
  for (auto& code : kernels.compile(workers)) plan->keep_alive.push_back(std::move(code));
  if (runtime::Observer* observer = runtime::observer()) observer->planned(start, runtime::now());
  const auto planned = std::make_shared<Planned>(plan, caches_->arenas, planning.weights);
  if (!was_split) return planned;
  return std::make_shared<OnPairs>(planned, std::move(complex_results));
}

}  // namespace headrace::engine
