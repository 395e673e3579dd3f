#include "engine/plan/packing.h"

#include <cstring>

#include "base/versioned.h"
#include "ir/build.h"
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

/// The views that lead from a node's source to the node, as a graph of that source.
ir::GraphPtr views_to(const ir::Graph& graph, ir::Id id) {
  const auto views = std::make_shared<ir::Graph>();
  const std::function<ir::Value(ir::Id)> copy = [&](ir::Id node) {
    return node == ir::source_of(graph, node)
               ? views->add_param(graph[node].type)
               : ir::rebuild(*views, graph[node], {copy(graph[node].inputs[0])});
  };
  views->add_result(copy(id));
  return views;
}

}  // namespace

ConstantPtr packed_operand(const ir::Graph& graph, ir::Id id, int width,
                           passes::PassContext& context) {
  constexpr auto kPacked = passes::DerivedConstants::Derivation::Packed;
  return context.derived.find_or_make(graph, id, kPacked, width, [&] {
    const auto pack = [views = views_to(graph, id)](const Tensor& source, const Tensor& panels,
                                                    Workers& workers) {
      const int64_t start = runtime::now();
      const Tensor plain = reference::run(*views, {&source, 1}, workers)[0];
      repack(plain, panels, true, workers);
      if (runtime::Observer* observer = runtime::observer())
        observer->packed(plain.dtype(), plain.shape(), start, runtime::now());
    };
    const Shape& shape = graph[id].shape();
    const ir::Node& stored = graph[ir::storage_of(graph, id)];
    const Tensor panels = context.derived.room_for(
        stored.type.dtype, {shape[0], ceil_div(shape[2], width), shape[1], width});
    ConstantPtr packed = Versioned::derived(graph[ir::source_of(graph, id)].constant(), panels,
                                            pack, context.workers);
    if (stored.prim == ir::Prim::Constant && packed->versioned() == nullptr &&
        stored.size() * size_of(stored.type.dtype) >= kReleasedBytes) {
      stored.constant()->release(
          [packed, shape, dtype = stored.type.dtype, original = stored.shape()] {
            const Tensor rebuilt = Tensor::empty(dtype, shape);
            Workers alone;
            repack(rebuilt, packed->tensor(), false, alone);
            return rebuilt.reshaped(original);
          });
    }
    return packed;
  });
}

}  // namespace headrace::engine
