// Matrix products and Einsum. Each names the axes of its operands, and `contract` does the rest.

#include <algorithm>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// A name for each axis. Letters are positive. Batch axes count down from -1, starting at the last,
/// and are the only ones that broadcast.
using Labels = Shape;
using LabelExtents = std::map<int64_t, Extent>;

struct Factor {
  Value value;
  Labels labels;
};

int64_t position_of(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

bool has(const Labels& labels, int64_t label) {
  return position_of(labels, label) < std::ssize(labels);
}

Labels batch_labels(int count) { return axis_range(-count, 0); }

Extents shape_of(const Labels& labels, const LabelExtents& extents) {
  Extents shape;
  for (int64_t label : labels) shape.push_back(extents.at(label));
  return shape;
}

LabelExtents measure(const std::vector<Factor>& factors) {
  LabelExtents extents;
  for (const auto& [value, labels] : factors) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Extent& own = value.extent(axis);
      Extent& extent = extents.try_emplace(labels[axis], own).first->second;
      if (labels[axis] < 0 && !own.is(1) && (extent.is(1) || (extent != own && extent == 1)))
        extent = own;
      require((labels[axis] < 0 && own.is(1)) || extent == own || (labels[axis] < 0 && own == 1),
              "shapes {} and {} do not fit: an extent of {} meets one of {}",
              factors.front().value.extents(), factors.back().value.extents(), extent, own);
    }
  }
  return extents;
}

/// Drops axes of extent 1, and takes the diagonal where a label repeats.
Factor distinct_axes(const Factor& factor) {
  const Value x = factor.value;
  const Extents strides = strides_of(x.extents());
  Labels labels;
  Extents shape;
  Extents steps;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis).is(1)) continue;
    if (!has(labels, factor.labels[axis])) {
      labels.push_back(factor.labels[axis]);
      shape.push_back(x.extent(axis));
      steps.push_back(0);
    }
    steps[position_of(labels, factor.labels[axis])] += strides[axis];
  }
  if (element_count(shape).is(x.count())) return {reshape(x, shape), labels};
  return {view(reshape(x, {x.size()}), shape, {{0}, Shape(shape.size(), 0), steps.fixed()}),
          labels};
}

/// Sums over the axes whose labels are not `needed`.
Factor keep_only(const Factor& factor, const Labels& needed) {
  Labels kept;
  Shape axes;
  for (int axis = 0; axis < factor.value.rank(); ++axis) {
    if (has(needed, factor.labels[axis])) {
      kept.push_back(factor.labels[axis]);
    } else {
      axes.push_back(axis);
    }
  }
  return {axes.empty() ? factor.value : sum(factor.value, axes), kept};
}

/// The factor with an axis for each of `labels`: of extent 1 where it has none.
Value arranged(const Factor& factor, const Labels& labels) {
  Shape permutation;
  Extents shape;
  for (int64_t label : labels) {
    const bool present = has(factor.labels, label);
    if (present) permutation.push_back(position_of(factor.labels, label));
    shape.push_back(present ? factor.value.extent(permutation.back()) : 1);
  }
  return reshape(transpose(factor.value, permutation), shape);
}

// Weights go on the right, where they are packed once. Failing that, the owner of the result's last
// axis does, so that the product needs no transpose.
bool belongs_on_right(const Factor& a, const Factor& b, const Labels& result) {
  if (a.value.node().known != b.value.node().known) return a.value.node().known;
  const auto own = [](const Factor& x, const Factor& other) {
    return [&](int64_t label) { return has(x.labels, label) && !has(other.labels, label); };
  };
  const auto last_of_b = std::find_if(result.rbegin(), result.rend(), own(b, a));
  return last_of_b != result.rend() && std::any_of(result.rbegin(), last_of_b, own(a, b));
}

Factor multiply(Factor a, Factor b, const Labels& result, const LabelExtents& extents) {
  if (belongs_on_right(a, b, result)) std::swap(a, b);
  Labels batch;
  Labels rows;
  Labels columns;
  Labels summed;
  for (int64_t label : result) {
    if (has(a.labels, label)) {
      (has(b.labels, label) ? batch : rows).push_back(label);
    } else if (has(b.labels, label)) {
      columns.push_back(label);
    }
  }
  for (int64_t label : a.labels) {
    if (!has(result, label)) summed.push_back(label);
  }
  if (summed.empty()) return {arranged(a, result) * arranged(b, result), result};

  const auto count = [&](const Labels& labels) { return element_count(shape_of(labels, extents)); };
  const auto matrices = [&](const Factor& x, const Labels& down, const Labels& across) {
    return reshape(arranged(x, joined(joined(batch, down), across)),
                   {count(batch), count(down), count(across)});
  };
  const Value product = dot(matrices(a, rows, summed), matrices(b, summed, columns));
  const Labels labels = joined(joined(batch, rows), columns);
  return {reshape(product, shape_of(labels, extents)), labels};
}

/// The product of one or two factors, summed over the labels that `result` lacks. Those are
/// distinct.
Value contract(std::vector<Factor> factors, const Labels& result) {
  const DType dtype = factors.front().value.dtype();
  require(dtype == factors.back().value.dtype(), "cannot multiply {} by {}", dtype,
          factors.back().value.dtype());
  const LabelExtents extents = measure(factors);
  for (int64_t label : result) {
    require(extents.contains(label), "the result names an axis that no operand has");
  }
  for (Factor& factor : factors) factor = distinct_axes({widen(factor.value), factor.labels});
  if (factors.size() == 1) return cast(arranged(keep_only(factors[0], result), result), dtype);
  const Factor a = keep_only(factors[0], joined(result, factors[1].labels));
  const Factor b = keep_only(factors[1], joined(result, factors[0].labels));
  return cast(arranged(multiply(a, b, result, extents), result), dtype);
}

Value matrix_product(Value a, bool transpose_a, Value b, bool transpose_b) {
  const int batch_a = of_rank_at_least(a, 2, "the first operand").rank() - 2;
  const int batch_b = of_rank_at_least(b, 2, "the second operand").rank() - 2;
  const Labels of_a = transpose_a ? Labels{'k', 'm'} : Labels{'m', 'k'};
  const Labels of_b = transpose_b ? Labels{'n', 'k'} : Labels{'k', 'n'};
  return contract(
      {{a, joined(batch_labels(batch_a), of_a)}, {b, joined(batch_labels(batch_b), of_b)}},
      joined(batch_labels(std::max(batch_a, batch_b)), Labels{'m', 'n'}));
}

Value mat_mul(const Op& op, DType dtype) {
  return matrix_product(
      cast(of_rank(op[0], 2, "the first operand"), dtype), op.attr_bool("transpose_a", false),
      cast(of_rank(op[1], 2, "the second operand"), dtype), op.attr_bool("transpose_b", false));
}

Value batch_mat_mul(const Op& op) {
  const DType dtype = op.attr_dtype("Tout", op[0].dtype());
  const bool adjoint_a = op.attr_bool("adj_x", false);
  const bool adjoint_b = op.attr_bool("adj_y", false);
  return matrix_product(cast(adjoint_a ? conj(op[0]) : op[0], dtype), adjoint_a,
                        cast(adjoint_b ? conj(op[1]) : op[1], dtype), adjoint_b);
}

constexpr std::string_view kEllipsis = "...";

/// The labels of one term of an equation, whose ellipsis stands for `batch` axes.
Labels parse_term(std::string_view term, int batch) {
  const size_t dots = term.find(kEllipsis);
  require(dots != std::string_view::npos || batch == 0, "the term \"{}\" has too few axes", term);
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      labels = joined(labels, batch_labels(batch));
      i += kEllipsis.size() - 1;
    } else {
      require(term[i] != '.', "the term \"{}\" has a stray dot", term);
      labels.push_back(static_cast<unsigned char>(term[i]));
    }
  }
  return labels;
}

/// Spreads `x`, which has an axis for each of `distinct`, over the diagonal where `labels` repeat.
Value inflate(Value x, const Labels& distinct, const Labels& labels) {
  const auto rank = static_cast<int>(labels.size());
  Extents shape;
  for (int axis = 0; axis < rank; ++axis) {
    const bool first = position_of(labels, labels[axis]) == axis;
    shape.push_back(first ? x.extent(position_of(distinct, labels[axis])) : 1);
  }
  x = reshape(x, shape);
  for (int axis = 0; axis < rank; ++axis) {
    const auto first = static_cast<int>(position_of(labels, labels[axis]));
    if (first == axis) continue;
    const auto along = [&](int a) { return positions(x.graph(), shape[first], a, rank); };
    x = select(along(first) == along(axis), x, 0);
  }
  return x;
}

Value einsum(const Op& op) {
  std::string equation = op.attr_string("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  require(arrow != std::string::npos, "the equation \"{}\" has no \"->\"", equation);
  std::vector<std::string> terms = {equation.substr(0, arrow)};
  if (const size_t comma = terms[0].find(','); comma != std::string::npos) {
    terms = {terms[0].substr(0, comma), terms[0].substr(comma + 1)};
  }
  require(std::ssize(terms) == op.num_inputs(), "the equation \"{}\" does not fit {} operands",
          equation, op.num_inputs());

  std::vector<Factor> factors;
  int widest_batch = 0;
  for (int i = 0; i < op.num_inputs(); ++i) {
    const int64_t batch = op[i].rank() - std::ssize(parse_term(terms[i], 0));
    require(batch >= 0, "the term \"{}\" does not fit shape {}", terms[i], op[i].extents());
    factors.push_back({op[i], parse_term(terms[i], static_cast<int>(batch))});
    widest_batch = std::max(widest_batch, static_cast<int>(batch));
  }
  const Labels result = parse_term(equation.substr(arrow + 2), widest_batch);
  require(result.size() <= kMaxRank, "the equation's result has too many axes");
  Labels distinct;
  for (int64_t label : result) {
    if (!has(distinct, label)) distinct.push_back(label);
  }
  return inflate(contract(factors, distinct), distinct, result);
}

}  // namespace

void add_products(OpTable& table) {
  table.add("BatchMatMul", batch_mat_mul);
  table.add("BatchMatMulV2", batch_mat_mul);
  table.add("BatchMatMulV3", batch_mat_mul);
  for (const char* name : {"Einsum", "XlaEinsum"}) table.add(name, einsum);
  table.add("MatMul", [](const Op& op) { return mat_mul(op, op[0].dtype()); });
  table.add("SparseMatMul", [](const Op& op) { return mat_mul(op, DType::F32); });
}

}  // namespace headrace::lower
