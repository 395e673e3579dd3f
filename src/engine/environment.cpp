#include "headrace/environment.h"

#include <fmt/core.h>

#include "base/micro_kernels.h"
#include "base/text.h"
#include "codegen/codegen.h"
#include "codegen/isa.h"
#include "platform/processor.h"

namespace headrace {
namespace {

Setting processor() {
  const std::string name(trimmed(platform::processor_name()));
  if (!name.empty()) return {"processor", name, platform::kProcessorNameSource};
  return {"processor", codegen::cpu_signature(), "its identification register"};
}

std::string product_instructions(Features features) {
  const auto name = [&](DType weights, DType sums) {
    const MicroKernel* kernel = fastest_micro_kernel(features, weights, sums, true);
    return kernel != nullptr ? kernel->name : "widening";
  };
  return fmt::format("int8 by {}, bfloat16 by {}", name(DType::I8, DType::I32),
                     name(DType::BF16, DType::F32));
}

}  // namespace

std::vector<Setting> environment() {
  const tile::Target& target = codegen::host_target();
  const IsaChoice& choice = isa_choice();
  std::vector<Setting> settings = {
      processor(),
      {"isa", std::string(name_of(choice.isa)), choice.source, choice.overruled},
      {"vector", fmt::format("{} bits", 8 * target.vector_bytes), "isa"},
      {"products", product_instructions(target.features), "isa"},
      {"caches", fmt::format("L1 {} KiB, L2 {} KiB", target.l1_bytes >> 10, target.l2_bytes >> 10),
       "processor"}};
  for (Setting& setting : thread_settings()) settings.push_back(std::move(setting));
  return settings;
}

}  // namespace headrace
