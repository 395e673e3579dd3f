#include "engine/plan/packing.h"

#include <cstring>

#include "ir/group.h"
#include "reference/interpreter.h"
#include "runtime/observer.h"

namespace headrace::engine {
namespace {

// Smaller weights are not worth rebuilding.
constexpr size_t kReleasedBytes = 64 << 10;
constexpr int64_t kRowsAtOnce = 32;

// Copies between the plain form [batch, k, n] and the packed form [batch, panels, k, width].
void repack(const Tensor& plain, const Tensor& packed, bool to_packed, Workers& workers) {
  const auto element = static_cast<int64_t>(size_of(plain.dtype()));
  const int64_t depth = plain.dim(1);
  const int64_t row_bytes = plain.dim(2) * element;
  const int64_t panels = packed.dim(1);
  const int64_t panel_bytes = packed.dim(3) * element;
  const int64_t blocks = ceil_div(depth, kRowsAtOnce);
  workers.parallel_for(
      plain.dim(0) * blocks, static_cast<double>(kRowsAtOnce * row_bytes),
      [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t batch = task / blocks;
          const int64_t first = task % blocks * kRowsAtOnce;
          const int64_t last = std::min(first + kRowsAtOnce, depth);
          for (int64_t panel = 0; panel < panels; ++panel) {
            const int64_t bytes = std::min(panel_bytes, row_bytes - panel * panel_bytes);
            char* in_plain = static_cast<char*>(plain.raw()) + (batch * depth + first) * row_bytes +
                             panel * panel_bytes;
            char* in_packed = static_cast<char*>(packed.raw()) +
                              ((batch * panels + panel) * depth + first) * panel_bytes;
            for (int64_t k = first; k < last;
                 ++k, in_plain += row_bytes, in_packed += panel_bytes) {
              std::memcpy(to_packed ? in_packed : in_plain, to_packed ? in_plain : in_packed,
                          bytes);
              if (to_packed && bytes < panel_bytes)
                std::memset(in_packed + bytes, 0, panel_bytes - bytes);
            }
          }
        }
      });
}

}  // namespace

ConstantPtr packed_operand(const ir::Graph& graph, ir::Id id, int width,
                           passes::PassContext& context) {
  constexpr auto kPacked = passes::DerivedConstants::Derivation::Packed;
  return context.derived.find_or_make(graph, id, kPacked, width, [&] {
    const int64_t start = runtime::now();
    const ir::Node& stored = graph[ir::storage_of(graph, id)];
    const bool is_whole = stored.prim == ir::Prim::Constant;
    const Shape& shape = graph[id].shape();
    const Tensor plain =
        is_whole ? stored.constant()->tensor().reshaped(shape) : reference::value_of(graph, id);
    const Tensor panels = context.derived.room_for(
        plain.dtype(), {shape[0], ceil_div(shape[2], width), shape[1], width});
    repack(plain, panels, true, context.workers);
    ConstantPtr packed = make_constant(panels);
    if (is_whole && plain.bytes() >= kReleasedBytes) {
      stored.constant()->release(
          [packed, shape, dtype = stored.type.dtype, original = stored.shape()] {
            const Tensor rebuilt = Tensor::empty(dtype, shape);
            Workers alone;
            repack(rebuilt, packed->tensor(), false, alone);
            return rebuilt.reshaped(original);
          });
    }
    if (runtime::Observer* observer = runtime::observer())
      observer->packed(plain.dtype(), shape, start, runtime::now());
    return packed;
  });
}

}  // namespace headrace::engine
