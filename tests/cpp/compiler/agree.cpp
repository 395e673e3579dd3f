#include "agree.h"

#include <array>
#include <cmath>
#include <cstdlib>

#include "base/elements.h"
#include "base/memory.h"
#include "codegen/isa.h"
#include "engine/compiler.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "runtime/pool.h"

namespace headrace::testing {
namespace {

std::string difference(const Tensor& got, const Tensor& wanted, double tolerance) {
  if (got.dtype() != wanted.dtype() || got.shape() != wanted.shape()) return "another type";
  const std::vector<double> a = to_doubles(got);
  const std::vector<double> b = to_doubles(wanted);
  double scale = 1;
  for (double value : b) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double allowed =
      !is_float(got.dtype()) ? 0 : scale * tolerance * (got.dtype() == DType::F64 ? 1e-7 : 1);
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same =
        a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) || std::abs(a[i] - b[i]) <= allowed;
    if (!same) return fmt::format("{} at {} where the interpreter has {}", a[i], i, b[i]);
  }
  return "";
}

}  // namespace

Tensor random_tensor(Random& random, const ir::Type& type) {
  const Tensor tensor = Tensor::empty(type.dtype, type.shape.fixed());
  std::uniform_real_distribution<double> uniform(-1, 1);
  if (type.dtype == DType::F32) {
    for (float& value : tensor.values<float>()) value = static_cast<float>(uniform(random));
    return tensor;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Tensor value =
        is_float(type.dtype)
            ? scalar_of(type.dtype, uniform(random))
            : integer_scalar_of(type.dtype, pick(random, type.dtype == DType::Bool ? 2 : 12) - 1);
    copy_elements(tensor, i, value, 0, 1);
  }
  return tensor;
}

::testing::AssertionResult agrees(const ir::GraphPtr& graph, uint64_t seed, double tolerance) {
  setenv("HEADRACE_VERIFY", "1", 1);
  Random random(seed);
  std::vector<Tensor> arguments;
  for (ir::Id id : graph->params()) arguments.push_back(random_tensor(random, (*graph)[id].type));
  runtime::Team team;
  const std::vector<Tensor> wanted = reference::run(*graph, arguments, team);
  static constexpr std::array kIsas = {Isa::Avx2, Isa::Avx512, Isa::Neon};
  const tile::Target target = codegen::target_of(kIsas[seed % kIsas.size()]);
  engine::Compiler compiler(&target);
  for (bool shapes_vary : {false, true}) {
    const auto executable = compiler.compile(graph, {.shapes_vary = shapes_vary}, team);
    for (Guard guard : {Guard::After, Guard::Before, Guard::None}) {
      set_guard_mode(guard);
      std::vector<Tensor> copies;
      copies.reserve(arguments.size());
      for (const Tensor& argument : arguments) copies.push_back(argument.clone());
      std::vector<Tensor> got(wanted.size());
      executable->run({copies, got, team});
      for (size_t r = 0; r < got.size(); ++r) {
        const std::string problem = difference(got[r], wanted[r], tolerance);
        if (problem.empty()) continue;
        return ::testing::AssertionFailure()
               << "seed " << seed << (shapes_vary ? ", for varying shapes" : "") << ": result " << r
               << " has " << problem << "\n"
               << ir::to_text(*graph);
      }
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult ignores_threads(const ir::GraphPtr& graph) {
  Random random(0);
  std::vector<Tensor> arguments;
  for (ir::Id id : graph->params()) arguments.push_back(random_tensor(random, (*graph)[id].type));
  std::vector<Tensor> alone;
  for (int threads : {1, 2, 3}) {
    const ForcedThreads forced(threads);
    runtime::Team team;
    std::vector<Tensor> got(graph->results().size());
    engine::Compiler().compile(graph, {}, team)->run({arguments, got, team});
    if (threads == 1) alone = got;
    for (size_t r = 0; r < got.size(); ++r) {
      if (to_doubles(got[r]) != to_doubles(alone[r]))
        return ::testing::AssertionFailure()
               << "result " << r << " differs on " << threads << " threads";
    }
  }
  return ::testing::AssertionSuccess();
}

std::string optimized(const ir::GraphPtr& graph) {
  passes::DerivedConstants derived;
  runtime::Team team;
  passes::PassContext context{derived, team};
  return ir::to_text(*passes::optimize(graph, context, {.gives_final_results = true}));
}

ForcedThreads::ForcedThreads(int count) { runtime::force_threads(count); }
ForcedThreads::~ForcedThreads() { runtime::force_threads(0); }

ir::Value weights(ir::Graph& graph, const ir::Type& type) {
  Random random(graph.size());
  return ir::constant(graph, random_tensor(random, type));
}

ir::GraphPtr graph_of(const std::vector<ir::Type>& params,
                      const std::function<ir::Values(ir::Graph&, const ir::Values&)>& body) {
  auto graph = std::make_shared<ir::Graph>();
  ir::Values values;
  for (const ir::Type& type : params) values.push_back(graph->add_param(type));
  for (ir::Value result : body(*graph, values)) graph->add_result(result);
  return graph;
}

}  // namespace headrace::testing
