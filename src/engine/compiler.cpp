#include "engine/compiler.h"

#include "base/elements.h"
#include "reference/interpreter.h"

namespace headrace::engine {
namespace {

class Interpreted final : public Executable {
 public:
  explicit Interpreted(ir::GraphPtr graph) : graph_(std::move(graph)) {}
  void run(std::span<const Tensor> arguments, std::span<Tensor> results,
           Workers& workers) const override {
    const std::vector<Tensor> values = reference::run(*graph_, arguments, workers);
    for (size_t i = 0; i < values.size(); ++i) results[i] = values[i].clone();
    for (const ir::Alias& alias : graph_->aliases()) {
      const Tensor& target = arguments[alias.param];
      copy_elements(target, 0, results[alias.result], 0, target.size());
      results[alias.result] = target;
    }
  }

 private:
  ir::GraphPtr graph_;
};

}  // namespace

struct Compiler::Caches {};
Compiler::Compiler() = default;
Compiler::~Compiler() = default;

std::shared_ptr<const Executable> Compiler::compile(ir::GraphPtr graph, bool, Workers&) {
  ir::verify(*graph);
  return std::make_shared<Interpreted>(std::move(graph));
}

}  // namespace headrace::engine
