#include "base/error.h"
#include "base/shape.h"
#include "runtime/plan.h"

namespace headrace::runtime {
namespace {

void print(const Plan& plan, const std::string& indent, std::string& out) {
  out += fmt::format("{}plan: {} arguments, {} results, frame of {} bytes\n", indent,
                     plan.arguments, plan.results.size(), plan.frame_bytes.text());
  const std::string inner = indent + "    ";
  for (const Step& step : plan.steps) {
    out += indent;
    const auto* call = std::get_if<CallStep>(&step.work);
    if (const auto* copy = std::get_if<CopyStep>(&step.work)) {
      out += fmt::format("copy {} {} from {} to {}", copy->count.text(), copy->dtype, copy->from,
                         copy->to);
    } else if (const auto* place = std::get_if<PlaceStep>(&step.work)) {
      out += fmt::format("place {} buffers and {} tensors", place->placed.size(),
                         place->tensors.size());
    } else if (!step.info) {
      out += "fill";
    } else {
      out += step.info->kind;
      for (const Shape& shape : step.info->shapes) out += fmt::format(" {}", shape);
    }
    out += fmt::format(" cycles={:.0f}", step.cycles);
    if (call != nullptr) out += fmt::format(" routine={}", call->routine.text());
    if (!step.condition.is_fixed()) out += fmt::format(" if={}", step.condition.text());
    if (!step.after.empty())
      out += fmt::format(" after={}", Shape(step.after.begin(), step.after.end()));
    if (step.wave > 1) out += fmt::format(" wave={}", step.wave);
    const auto* kernel = std::get_if<KernelStep>(&step.work);
    const auto* tiled = std::get_if<TiledStep>(&step.work);
    if (kernel != nullptr) {
      out += fmt::format(" tasks={} slots={}", kernel->tasks.text(),
                         Shape(kernel->slots.begin(), kernel->slots.end()));
    }
    if (tiled != nullptr) out += fmt::format(" tasks={}", tiled->count.text());
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      out += fmt::format(" trips={:.0f}", step.cycles / loop->body.plan->cycles);
    }
    out += step.info ? fmt::format("  # {} {}\n", step.info->name, step.info->note) : "\n";
    if (tiled != nullptr) print(*tiled->body, inner, out);
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) print(*loop->body.plan, inner, out);
    if (const auto* choice = std::get_if<CaseStep>(&step.work)) {
      for (const Nested& branch : choice->branches) print(*branch.plan, inner, out);
    }
  }
}

}  // namespace

std::string to_text(const Plan& plan) {
  std::string text;
  print(plan, "", text);
  return text;
}

}  // namespace headrace::runtime
