#include <array>
#include <bit>

#include "base/error.h"
#include "tile/kernel.h"

namespace headrace::tile {
namespace {

constexpr std::array kOpNames = {
    "literal", "setting",  "task_begin", "task_end", "apply",   "fma",     "add_products",
    "divide",  "greater",  "lesser",     "splat",    "lanes",   "shuffle", "load",
    "store",   "prefetch", "for",        "if",       "counter", "carried", "result"};
static_assert(kOpNames.size() == static_cast<size_t>(Op::LoopValue) + 1);

std::string number_text(DType dtype, int64_t bits) {
  if (dtype == DType::F32) {
    return fmt::format("{}", std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  if (dtype == DType::F64) return fmt::format("{}", std::bit_cast<double>(bits));
  if (!is_signed(dtype)) return fmt::format("{:#x}", static_cast<uint64_t>(bits));
  const size_t unused = 64 - 8 * size_of(dtype);
  return fmt::format("{}", (bits << unused) >> unused);
}

std::string list_text(const std::vector<int>& items, const char* prefix, size_t first = 0) {
  std::string text;
  for (size_t i = first; i < items.size(); ++i) text += fmt::format(" {}{}", prefix, items[i]);
  return text;
}

std::string inst_text(const Kernel& kernel, Id id) {
  const Inst& inst = kernel.insts[id];
  std::string text;
  if (inst.op != Op::Store && inst.op != Op::Prefetch) {
    const std::string lanes = inst.type.lanes > 1 ? fmt::format("x{}", inst.type.lanes) : "";
    text = fmt::format("%{}: {}{} = ", id, inst.type.dtype, lanes);
  }
  text += inst.op == Op::Apply ? ir::name_of(inst.fn) : kOpNames.at(static_cast<size_t>(inst.op));
  switch (inst.op) {
    case Op::Literal: return text + " " + number_text(inst.type.dtype, inst.imm);
    case Op::Setting: {
      const Extent& value = kernel.settings[inst.imm];
      return fmt::format(
          "{} {} ({})", text, inst.imm,
          value.is_fixed() ? number_text(inst.type.dtype, value.fixed()) : value.text());
    }
    case Op::Load:
    case Op::Store:
    case Op::Prefetch: return fmt::format("{} @{}{}", text, inst.imm, list_text(inst.args, "%"));
    case Op::Carried: return fmt::format("{} {}", text, inst.imm);
    case Op::LoopValue: return fmt::format("{} {} of %{}", text, inst.imm, inst.args[0]);
    case Op::Shuffle:
      return text + list_text(inst.args, "%") + " lanes" + list_text(inst.pattern, "");
    default: return text + list_text(inst.args, "%");
  }
}

void print_block(const Kernel& kernel, const Block& block, const std::string& indent,
                 std::string& out) {
  for (Id id : block.body) {
    const Inst& inst = kernel.insts[id];
    if (inst.op == Op::Counter) continue;
    if (!runs_block(inst.op)) {
      out += indent + inst_text(kernel, id) + "\n";
      continue;
    }
    const Block& body = kernel.blocks[inst.imm];
    out += inst.op == Op::If ? fmt::format("{}%{} = if %{} with anchor %{}", indent, id,
                                           inst.args[0], body.body[0])
                             : fmt::format("{}%{} = for %{} from %{} to %{} by %{}", indent, id,
                                           body.body[0], inst.args[0], inst.args[1], inst.args[2]);
    if (!body.yields.empty())
      out += " carrying" + list_text(inst.args, "%", control_arguments(inst.op));
    out += " {\n";
    print_block(kernel, body, indent + "  ", out);
    out += indent + "}\n";
  }
  if (!block.yields.empty()) out += indent + "yield" + list_text(block.yields, "%") + "\n";
}

}  // namespace

std::string to_text(const Kernel& kernel) {
  std::string out =
      fmt::format("kernel {}: {} tasks of {:.0f} cycles, {} bytes of scratch\n", kernel.name,
                  kernel.tasks.text(), kernel.cycles_per_task, kernel.scratch_bytes.text());
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    out += fmt::format("  @{}: {} ", i, buffer.dtype);
    if (buffer.access == Access::Scratch) {
      out += fmt::format("scratch at %{}\n", buffer.offset);
    } else {
      out += buffer.access == Access::Read ? "read\n" : "write\n";
    }
  }
  print_block(kernel, kernel.blocks.at(0), "  ", out);
  return out;
}

}  // namespace headrace::tile
