#include "engine/plan/packing.h"

#include <cstring>

#include "base/versioned.h"
#include "ir/build.h"
#include "ir/group.h"
#include "passes/rewrite.h"
#include "reference/interpreter.h"
#include "runtime/observer.h"

namespace headrace::engine {
namespace {

// Smaller weights are not worth rebuilding.
constexpr size_t kReleasedBytes = 64 << 10;
constexpr int64_t kRowsAtOnce = 32;

/// Copies `columns` columns of `kTerms` rows between the two forms. In the packed one, a column's
/// terms lie side by side.
template <class T, int kTerms>
void interleave(char* plain, int64_t row_bytes, char* packed, int64_t columns, bool to_packed) {
  for (int term = 0; term < kTerms; ++term) {
    T* row = reinterpret_cast<T*>(plain + term * row_bytes);
    T* spread = reinterpret_cast<T*>(packed) + term;
    if (to_packed) {
      for (int64_t c = 0; c < columns; ++c) spread[c * kTerms] = row[c];
    } else {
      for (int64_t c = 0; c < columns; ++c) row[c] = spread[c * kTerms];
    }
  }
}

void copy_step(char* plain, int64_t row_bytes, char* packed, int64_t bytes, int64_t element,
               int64_t terms, bool to_packed) {
  if (terms == 1) {
    std::memcpy(to_packed ? packed : plain, to_packed ? plain : packed, bytes);
  } else if (element == 2) {
    HR_ASSERT(terms == 2);
    interleave<uint16_t, 2>(plain, row_bytes, packed, bytes / 2, to_packed);
  } else {
    HR_ASSERT(element == 1 && (terms == 2 || terms == 4));
    (terms == 2 ? interleave<uint8_t, 2> : interleave<uint8_t, 4>)(plain, row_bytes, packed, bytes,
                                                                   to_packed);
  }
}

// Copies between the plain form [batch, k, n] and the packed form
// [batch, panels, k / terms, width, terms].
void repack(const Tensor& plain, const Tensor& packed, bool to_packed, Workers& workers) {
  const auto element = static_cast<int64_t>(size_of(plain.dtype()));
  const int64_t depth = plain.dim(1);
  const int64_t row_bytes = plain.dim(2) * element;
  const int64_t panels = packed.dim(1);
  const int64_t panel_bytes = packed.dim(3) * element;
  const int64_t terms = packed.dim(4);
  const int64_t blocks = ceil_div(depth, kRowsAtOnce);
  const auto copy_block = [&](int64_t batch, int64_t first) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t bytes = std::min(panel_bytes, row_bytes - panel * panel_bytes);
      for (int64_t k = first; k < std::min(first + kRowsAtOnce, depth); k += terms) {
        char* in_plain =
            static_cast<char*>(plain.raw()) + (batch * depth + k) * row_bytes + panel * panel_bytes;
        char* in_packed =
            static_cast<char*>(packed.raw()) + ((batch * panels + panel) * depth + k) * panel_bytes;
        copy_step(in_plain, row_bytes, in_packed, bytes, element, terms, to_packed);
        if (to_packed && bytes < panel_bytes)
          std::memset(in_packed + bytes * terms, 0, (panel_bytes - bytes) * terms);
      }
    }
  };
  workers.parallel_for(plain.dim(0) * blocks, static_cast<double>(kRowsAtOnce * row_bytes),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t task = begin; task < end; ++task)
                           copy_block(task / blocks, task % blocks * kRowsAtOnce);
                       });
}

}  // namespace

ConstantPtr packed_operand(const ir::Graph& graph, ir::Id id, int width, int terms,
                           passes::PassContext& context) {
  constexpr auto kPacked = passes::DerivedConstants::Derivation::Packed;
  return context.derived.find_or_make(graph, id, kPacked, int64_t{terms} << 32 | width, [&] {
    const auto pack = [views = passes::views_to(graph, id)](
                          const Tensor& source, const Tensor& panels, Workers& workers) {
      const int64_t start = runtime::now();
      const Tensor plain = reference::run(*views, {&source, 1}, workers)[0];
      repack(plain, panels, true, workers);
      if (runtime::Observer* observer = runtime::observer())
        observer->packed(plain.dtype(), plain.shape(), start, runtime::now());
    };
    const Shape& shape = graph[id].shape();
    const ir::Node& stored = graph[ir::storage_of(graph, id)];
    const Tensor panels = context.derived.room_for(
        stored.type.dtype, {shape[0], ceil_div(shape[2], width), shape[1] / terms, width, terms});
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
