#include "lower/lists/variants.h"

#include <algorithm>
#include <array>

#include "kernels/arrays/addition.h"
#include "lower/graph/objects.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

bool is_null(const Tensor& x) {
  return !x.defined() || (x.dtype() == DType::Variant && x.size() == 1 && !objects_of(x)[0]);
}

Tensor zeros_like(const Tensor& x) {
  if (is_null(x)) return x;
  if (x.dtype() != DType::Variant) return Tensor::zeros(x.dtype(), x.shape());
  if (holds_list(x)) {
    TensorList list = list_in(x);
    for (int64_t i = 0; i < list.length(); ++i) list.set(i, zeros_like(list.find(i)));
    return list_tensor(std::move(list));
  }
  const std::vector<Tensor>* components = components_in(x);
  if (components == nullptr) return x;
  std::vector<Tensor> zeros;
  for (const Tensor& component : *components) zeros.push_back(zeros_like(component));
  return optional_tensor(true, std::move(zeros));
}

Tensor sum_of(const Tensor& a, const Tensor& b, Workers& workers) {
  if (is_null(a) || is_null(b)) return is_null(a) ? b : a;
  require(a.dtype() == b.dtype() && a.shape() == b.shape(), "cannot add {}{} and {}{}", a.dtype(),
          a.shape(), b.dtype(), b.shape());
  if (a.dtype() != DType::Variant) {
    require(ir::accepts(Fn::Add, a.dtype()), "cannot add tensors of {}", a.dtype());
    return kernels::add_tensors(a, b, workers);
  }
  if (holds_list(a)) {
    TensorList list = list_in(a);
    const TensorList& other = list_in(b);
    require(list.length() == other.length(), "cannot add lists of {} and {} elements",
            list.length(), other.length());
    for (int64_t i = 0; i < list.length(); ++i) {
      if (const Tensor x = other.find(i); x.defined())
        list.set(i, sum_of(list.find(i), x, workers));
    }
    return list_tensor(std::move(list));
  }
  const std::vector<Tensor>* x = components_in(a);
  const std::vector<Tensor>* y = components_in(b);
  if (x == nullptr || y == nullptr) return x == nullptr ? b : a;
  require(x->size() == y->size(), "cannot add optionals of {} and {} values", x->size(), y->size());
  std::vector<Tensor> sums;
  sums.reserve(x->size());
  for (size_t i = 0; i < x->size(); ++i) sums.push_back(sum_of((*x)[i], (*y)[i], workers));
  return optional_tensor(true, std::move(sums));
}

bool is_one_row(Value rows) {
  return rows.prim() == ir::Prim::DynamicUpdate && ir::splat_of(rows.input(0)) == 0;
}

// The gradient of reading an element is a list with one row set. Adding it touches that row alone.
Value add_rows(Value a, Value b) {
  if (ir::splat_of(a) == 0 || ir::splat_of(b) == 0) return ir::splat_of(a) == 0 ? b : a;
  if (is_one_row(a) && !is_one_row(b)) std::swap(a, b);
  if (!is_one_row(b)) return a + b;
  const Value update = b.input(1);
  const Value start = b.input(2);
  const int axis = b.node().axis();
  return ir::dynamic_update(a, ir::dynamic_slice(a, axis, start, update.extent(axis)) + update,
                            axis, start);
}

bool holds_variants(const Item& item) {
  return std::ranges::any_of(leaves_of(item), [](Value x) { return x.dtype() == DType::Variant; });
}

// An optional without a value may hold anything at all, which a sum must not read.
Item readable_part(const Item& whole, size_t i) {
  const Item& part = whole.contents->parts[i];
  if (!whole.is(Kind::Optional)) return part;
  return map_leaves(part, [&](Value leaf) {
    Extents shape = whole.value.extents();
    shape.resize(leaf.rank(), 1);
    return ir::select(ir::reshape(whole.value, shape), leaf, ir::zeros(leaf.graph(), leaf.type()));
  });
}

// For items of one structure.
Item add_aligned(const Item& a, const Item& b) {
  if (!a.contents) return Item::of(add_rows(a.value, b.value));
  Contents contents = *a.contents;
  for (size_t i = 0; i < contents.parts.size(); ++i) {
    contents.parts[i] = add_aligned(readable_part(a, i), readable_part(b, i));
  }
  if (contents.is_set && b.contents->is_set)
    contents.is_set = *contents.is_set || *b.contents->is_set;
  const auto is_length = [](const Item& list) { return known_integer(list.value) > 0; };
  const Value value = a.is(Kind::Optional)                  ? folded(a.value || b.value)
                      : is_length(a) || a.value.is(b.value) ? a.value
                      : is_length(b)                        ? b.value
                                                            : ir::maximum(a.value, b.value);
  return {a.kind, value, std::make_shared<const Contents>(std::move(contents))};
}

bool lacks_parts(const Item& item) {
  return item.is(Kind::Optional) && item.contents->parts.empty();
}

}  // namespace

Item zeros_like(const Item& item) {
  if (item.is(Kind::Tensor) && item.value.dtype() != DType::Variant) {
    return Item::of(ir::zeros(item.value.graph(), item.value.type()));
  }
  if (!holds_variants(item)) {
    Contents contents = *item.contents;
    for (Item& part : contents.parts) part = zeros_like(part);
    return {item.kind, item.value, std::make_shared<const Contents>(std::move(contents))};
  }
  const Value variant = packed(item);
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers&) {
    copy_elements(out[0], 0, zeros_like(in[0]), 0, out[0].size());
  };
  return Item::of(ir::call(variant.graph(), {{"zeros_like", run}, {variant.type()}}, {variant})[0]);
}

Item sum_of(const Item& a, const Item& b) {
  if (lacks_parts(a) || lacks_parts(b)) return lacks_parts(a) ? b : a;
  Item x = a;
  Item y = b;
  if (!holds_variants(a) && !holds_variants(b) && align(x, y)) {
    if (x.is(Kind::List) && !x.value.is(y.value)) {
      // Lengths that a loop carries are equal in every graph that TensorFlow derives.
      const std::optional<int64_t> first = known_integer(x.value);
      const std::optional<int64_t> second = known_integer(y.value);
      require(!first || !second || first == second, "cannot add lists of {} and {} elements",
              first.value_or(0), second.value_or(0));
    }
    return add_aligned(x, y);
  }
  require(a.is_variant() && b.is_variant(), "cannot add tensors of shapes {} and {}",
          a.value.extents(), b.value.extents());
  const Value first = packed(a);
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers) {
    require(in[0].size() == 1 && in[1].size() == 1, "cannot add arrays of variants");
    copy_elements(out[0], 0, sum_of(in[0], in[1], workers), 0, 1);
  };
  return Item::of(ir::call(first.graph(), {{"add", run}, {first.type()}}, {first, packed(b)})[0]);
}

const OpDef* variant_op(const formats::NodeDef& def) {
  if (def.op != "ZerosLike" && def.op != "AddN") return nullptr;
  const auto type = def.attrs.find("T");
  if (type == def.attrs.end() || type->second.types.empty() ||
      type->second.types[0].dtype() != DType::Variant) {
    return nullptr;
  }
  static const OpDef zeros{.rule = [](const Op& op) {
    op.site().give({zeros_like(op.site().input(0))});
    return Values{};
  }};
  static const OpDef add{.rule = [](const Op& op) {
    Item total = op.site().input(0);
    for (int i = 1; i < op.num_inputs(); ++i) total = sum_of(total, op.site().input(i));
    op.site().give({total});
    return Values{};
  }};
  return def.op == "AddN" ? &add : &zeros;
}

}  // namespace headrace::lower
