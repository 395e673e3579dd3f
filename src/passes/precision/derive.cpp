#include "passes/precision/derive.h"

#include "base/versioned.h"
#include "ir/group.h"
#include "passes/precision/rounding.h"
#include "passes/rewrite.h"
#include "reference/interpreter.h"
#include "reference/primitives.h"

namespace headrace::passes {
namespace {

using ir::Prim;
using ir::Value;

const ir::Node& source_of(Value x) { return x.graph()[ir::source_of(x.graph(), x.id())]; }

/// The matrix that `views` make of `source`. It is copied only if no two strides describe it.
Matrix viewed(const ir::Graph& views, Tensor source, Workers& workers) {
  const ir::Node& result = views[views.results()[0]];
  const int64_t columns = result.shape().back();
  const int64_t rows = result.size() / columns;
  const ir::Node& stored = views[ir::storage_of(views, views.results()[0])];
  const bool is_readable = source.dtype() == DType::F32 || source.dtype() == DType::I8;
  if (stored.prim == Prim::View && is_readable &&
      views[ir::storage_of(views, stored.inputs[0])].prim == Prim::Param) {
    const auto [offset, extents, strides] = ir::strided_of(views, stored);
    if (extents.is({rows, columns}))
      return {source, rows, columns, strides[0].fixed(), strides[1].fixed(), offset.fixed()};
  }
  if (stored.prim == Prim::View) source = reference::run(views, {&source, 1}, workers)[0];
  return {is_readable ? source : reference::convert(source, DType::F32), rows, columns, columns, 1};
}

std::vector<Tensor> rooms_for(const std::vector<ir::Type>& types) {
  std::vector<Tensor> rooms;
  rooms.reserve(types.size());
  for (const ir::Type& type : types) rooms.push_back(Tensor::empty(type.dtype, type.shape.fixed()));
  return rooms;
}

std::vector<ConstantPtr> find_all(Value known, Derivation kind, size_t count,
                                  const std::function<ConstantPtr(size_t)>& make,
                                  PassContext& context) {
  std::vector<ConstantPtr> constants;
  for (size_t i = 0; i < count; ++i) {
    constants.push_back(context.derived.find_or_make(
        known.graph(), known.id(), kind, static_cast<int64_t>(i), [&] { return make(i); }));
    context.held.push_back(constants.back());
  }
  return constants;
}

}  // namespace

bool is_weight(Value x) {
  const ir::Node& source = source_of(x);
  return x.node().known && source.prim == Prim::Constant && x.size() <= source.size();
}

Matrix matrix_of(Value weight, Workers& workers) {
  return viewed(*views_to(weight.graph(), weight.id()), source_of(weight).constant()->tensor(),
                workers);
}

std::vector<ConstantPtr> remembered(Value known, Derivation kind, size_t count,
                                    const std::function<std::vector<Tensor>()>& make,
                                    PassContext& context) {
  std::vector<Tensor> made;
  const auto part = [&](size_t i) {
    if (made.empty()) made = make();
    return make_constant(made.at(i));
  };
  return find_all(known, kind, count, part, context);
}

ir::Values derive(Value weight, Derivation kind, const std::vector<ir::Type>& types,
                  const Fill& fill, PassContext& context) {
  const auto all_now = [&] {
    std::vector<Tensor> results = rooms_for(types);
    fill(matrix_of(weight, context.workers), results, context.workers);
    return results;
  };
  // A variable's recipes are followed one by one, so each works out all the results and keeps one.
  const auto one_later = [&](size_t i) {
    const auto follow = [=, views = views_to(weight.graph(), weight.id())](
                            const Tensor& from, const Tensor& to, Workers& workers) {
      std::vector<Tensor> results = rooms_for(types);
      results[i] = to;
      fill(viewed(*views, from, workers), results, workers);
    };
    return Versioned::derived(source_of(weight).constant(), rooms_for({types[i]})[0], follow,
                              context.workers);
  };
  ir::Values values;
  for (const ConstantPtr& constant : ir::is_versioned(weight.graph(), weight.id())
                                         ? find_all(weight, kind, types.size(), one_later, context)
                                         : remembered(weight, kind, types.size(), all_now, context))
    values.push_back(ir::constant(weight.graph(), constant));
  return values;
}

Value rounded_to(DType half, Value weight, PassContext& context) {
  const auto fill = [](const Matrix& weights, std::span<const Tensor> results, Workers& workers) {
    round_to_halves(weights, results[0], workers);
  };
  const Derivation kind = half == DType::BF16 ? Derivation::BFloats : Derivation::Halves;
  return derive(weight, kind, {{half, weight.extents()}}, fill, context)[0];
}

}  // namespace headrace::passes
