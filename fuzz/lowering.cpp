// A GraphDef through loading, lowering and a run, with the interpreter in place of generated code.

#include <chrono>

#include "base/elements.h"
#include "base/file.h"
#include "base/memory.h"
#include "codegen/codegen.h"
#include "engine/compiler.h"
#include "engine/stages/stage_weights.h"

#include "graph_mutator.h"
#include "reference/interpreter.h"
#include "target.h"

namespace headrace {
namespace {

// A graph may ask for any amount of honest work, which is not what the fuzzer is looking for.
constexpr size_t kMostBytes = size_t{2} << 20;
constexpr int64_t kMostElements = 20000;
constexpr std::chrono::milliseconds kPatience(100);

void refuse_large(const ir::Graph& graph) {
  for (ir::Id id = 0; id < graph.size(); ++id) {
    require(graph[id].size() <= kMostElements, "too large to fuzz");
    if (!ir::is_nested(graph[id].prim)) continue;
    for (const ir::GraphPtr& body : graph[id].bodies()) refuse_large(*body);
  }
}

class Interpreter final : public engine::Executable {
 public:
  explicit Interpreter(ir::GraphPtr graph) : graph_(std::move(graph)) {}
  void run(const runtime::Invocation& call) const override {
    const auto& [arguments, results, workers, sizes, overwriting, weights] = call;
    const std::vector<Tensor> values = reference::run(*graph_, arguments, workers);
    for (size_t i = 0; i < values.size(); ++i) results[i] = values[i].clone();
    for (const ir::Alias& alias : graph_->aliases()) {
      const Tensor& argument = arguments[alias.param];
      copy_elements(argument, 0, results[alias.result], 0, argument.size());
      results[alias.result] = argument;
    }
  }

 private:
  ir::GraphPtr graph_;
};

Tensor input_for(const TensorSpec& spec) {
  Shape shape = spec.shape.value_or(Shape{2, 3});
  for (int64_t& extent : shape) extent = extent < 0 ? 2 : extent;
  require(element_count(shape) <= kMostElements, "too large to fuzz");
  Tensor tensor = Tensor::zeros(spec.dtype.value_or(DType::F32), shape);
  for (int64_t i = 0; tensor.dtype() == DType::F32 && i < tensor.size(); ++i) {
    tensor.data<float>()[i] = static_cast<float>(i % 5) / 4;
  }
  return tensor;
}

}  // namespace

std::string_view codegen::host_isa() { return "none"; }

struct engine::Compiler::Caches {};
engine::Compiler::Compiler(const tile::Target* /*target*/) {}
engine::Compiler::~Compiler() = default;

// The interpreter packs nothing, so every variable stays an argument.
// NOLINTBEGIN(readability-convert-member-functions-to-static)
ir::GraphPtr engine::StageWeights::bind(const ir::GraphPtr& graph, const lower::Stage& /*stage*/,
                                        const std::set<std::string>& /*written*/,
                                        Transaction& /*variables*/, Compiler& /*compiler*/) {
  return graph;
}
bool engine::StageWeights::admit(Transaction& /*variables*/) const { return true; }
engine::StageWeights::Addresses engine::StageWeights::resolve(const Executable& /*executable*/,
                                                              Transaction& /*variables*/,
                                                              Workers& /*workers*/) const {
  return {};
}
// NOLINTEND(readability-convert-member-functions-to-static)

std::shared_ptr<const engine::Executable> engine::Compiler::compile(
    ir::GraphPtr graph, const CompileOptions& /*options*/, Workers& /*workers*/) {
  // Generated code trusts whatever the verifier accepts.
  must_accept([&] { ir::verify(*graph); });
  ir::fix_extents(*graph);  // The interpreter needs numbers.
  refuse_large(*graph);
  return std::make_shared<Interpreter>(std::move(graph));
}

void fuzz(std::string_view bytes) {
  cap_memory_limit(kMostBytes);
  const std::string path = scratch_path("graph.pb");
  write_file(path, bytes);
  const Model model(path, {.threads = 1});
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : model.inputs()) inputs.push_back(input_for(spec));
  std::vector<Tensor> outputs(model.outputs().size());
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  model.run(inputs, outputs, {[&] { return std::chrono::steady_clock::now() > deadline; }});
}

}  // namespace headrace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  using namespace headrace;
  std::string bytes;
  // One change in eight is left to libFuzzer, which can learn names and other strings.
  if (seed % 8 != 0) {
    may_refuse([&] {
      formats::GraphDef graph = formats::parse_graph_def({reinterpret_cast<char*>(data), size});
      GraphMutator(seed).mutate(graph);
      bytes = formats::serialize(graph);
    });
  }
  if (bytes.empty() || bytes.size() > room) return LLVMFuzzerMutate(data, size, room);
  return bytes.copy(reinterpret_cast<char*>(data), bytes.size());
}
