// Rewrites complex numbers as real ones, so that fusion, tiling and the schedules serve them.
//
//   before:  y = a * b                                   all complex64[n]
//   after:   re = a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1]  a, b and y are float32[n, 2]
//            im = a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]
//            y = stack(re, im, axis 1)
//
// Each complex node gets two forms. Arithmetic reads its parts, and whatever needs it in memory
// (results, loops, library code) reads its pairs. A form that nothing reads is dead code.
//
// Precondition: none.

#include "passes/complex/split.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/group.h"
#include "kernels/arrays/complex_products.h"
#include "passes/complex/functions.h"
#include "passes/complex/pairs.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;
using Parts = ComplexParts;

/// What a node has become. For a node that is not complex, `whole` is its copy and there are no
/// parts.
struct Forms {
  Value whole;
  Parts parts = {};
  /// Whether the parts are taken from the pairs, and not the other way round.
  bool is_in_memory = false;
};

Parts parts_of(Value pairs) {
  const auto part = [&](int which) { return squeeze(slice_axis(pairs, -1, which, 1), -1); };
  return {part(0), part(1)};
}

Forms from_pairs(Value pairs) { return {pairs, parts_of(pairs), true}; }
Forms from_parts(const Parts& z) { return {ir::stack({z.re, z.im}, -1), z}; }

bool has_complex(const ir::Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_complex(node.type.dtype)) return true;
    if (ir::is_nested(node.prim) &&
        std::ranges::any_of(node.bodies(), [](const auto& body) { return has_complex(*body); }))
      return true;
  }
  return false;
}

Parts summed(const Parts& z, int axis) {
  return {reduce(Fn::Add, z.re, {axis}), reduce(Fn::Add, z.im, {axis})};
}

// One real product gives all four products of parts. The right operand is read as it lies, so a
// weight is packed like any other, and the left one has its parts as two blocks of rows.
Parts matrix_product(const Parts& a, const Forms& b) {
  const Extent& batch = a.re.extent(0);
  const Extent& rows = a.re.extent(1);
  const Extent& depth = a.re.extent(2);
  const Extent& columns = b.parts.re.extent(2);
  // With one column or one term, nothing would be used twice.
  if (columns.is(1) || depth.is(1)) {
    const auto left = [](Value x) { return expand_dims(x, 2); };
    const auto right = [](Value x) { return expand_dims(transpose(x, {0, 2, 1}), 1); };
    return summed(
        complex_function(Fn::Mul, {left(a.re), left(a.im)}, {right(b.parts.re), right(b.parts.im)}),
        3);
  }
  const Value all = reshape(dot(reshape(ir::stack({a.re, a.im}, 1), {batch, 2 * rows, depth}),
                                reshape(b.whole, {batch, depth, 2 * columns})),
                            {batch, 2, rows, columns, 2});
  const auto block = [&](int which) { return parts_of(squeeze(slice_axis(all, 1, which, 1), 1)); };
  const Parts of_real = block(0);
  const Parts of_imaginary = block(1);
  return {of_real.re - of_imaginary.im, of_real.im + of_imaginary.re};
}

Parts convolution(const Parts& x, const Parts& filter, const ir::ConvSpec& spec) {
  return {conv(x.re, filter.re, spec) - conv(x.im, filter.im, spec),
          conv(x.re, filter.im, spec) + conv(x.im, filter.re, spec)};
}

/// Whether a View, DynamicSlice or Gather keeps the neighbours along its source's last axis
/// together, so that it can move whole runs of pairs.
bool moves_runs(const Node& node, int source_rank) {
  if (node.prim != Prim::View)
    return node.prim == Prim::DynamicSlice || node.axis() + 1 < source_rank;
  const ir::ViewMap& map = node.view();
  return !map.axis.empty() && map.axis.back() == source_rank - 1 && map.step.back() == 1;
}

/// Whether a View is the transpose of all of its source, taken as a matrix of `columns`.
bool is_transposed_matrix(const ir::Graph& graph, const Node& view, const Extent& columns) {
  const ir::Strided strided = ir::strided_of(graph, view);
  return view.count.is(graph[view.inputs[0]].count) && strided.offset.is(0) &&
         strided.strides.is({1, columns}) && strided.extents[0].is(columns);
}

/// A node that moves complex numbers, changed to move their pairs.
Node moving_pairs(Node node) {
  node.type = paired(node.type);
  if (auto* map = std::get_if<ir::ViewMap>(&node.attr)) {
    map->axis.push_back(std::ssize(map->start));
    map->step.push_back(1);
    map->start.push_back(0);
  }
  return node;
}

class Splitter {
 public:
  Splitter(const ir::Graph& graph, DerivedConstants& derived)
      : graph_(graph), derived_(derived), forms_(graph.size()) {}

  ir::GraphPtr run() {
    for (Id id : graph_.params()) forms_[id] = stored(id, out_->add_param(paired(graph_[id].type)));
    const std::vector<bool> live = ir::live_nodes(graph_);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!live[id] || graph_[id].prim == Prim::Param) continue;
      out_->set_origin(graph_[id].origin);
      forms_[id] = split(id);
    }
    for (Id id : graph_.results()) out_->add_result(forms_[id].whole);
    for (const ir::Alias& alias : graph_.aliases()) out_->add_alias(alias);
    return out_;
  }

 private:
  bool is_complex_node(Id id) const { return is_complex(graph_[id].type.dtype); }
  Forms stored(Id id, Value whole) const {
    return is_complex_node(id) ? from_pairs(whole) : Forms{whole};
  }
  const Parts& parts(const Node& node, int input) const { return forms_[node.inputs[input]].parts; }

  /// The node again, on the pairs of its complex inputs.
  Value on_wholes(const Node& node) const {
    Values inputs;
    for (Id input : node.inputs) inputs.push_back(forms_[input].whole);
    return ir::rebuild(*out_, node, inputs);
  }

  /// The node twice, for one that treats the two parts alike and apart.
  Parts on_each_part(const Node& node) const {
    const auto on = [&](Value Parts::* part) {
      Values inputs;
      for (Id input : node.inputs)
        inputs.push_back(is_complex_node(input) ? forms_[input].parts.*part : forms_[input].whole);
      return ir::rebuild(*out_, node, inputs);
    };
    return {on(&Parts::re), on(&Parts::im)};
  }

  Forms split(Id id) const {
    const Node& node = graph_[id];
    if (ir::is_nested(node.prim)) return {nested(node)};
    if (node.prim == Prim::Extern || node.prim == Prim::Check) return {library_call(node)};
    if (node.prim == Prim::Map && is_complex_node(node.inputs.back())) return of_complex(node);
    if (!is_complex_node(id)) return {on_wholes(node)};
    switch (node.prim) {
      case Prim::Constant: return constant(id);
      case Prim::Map: return from_parts(made_of_reals(node));
      case Prim::Reshape:
      case Prim::View:
      case Prim::DynamicSlice:
      case Prim::Gather: return moved(node);
      case Prim::Pad: return from_parts(on_each_part(node));
      case Prim::Reduce:
        return node.fn == Fn::Add ? from_parts(on_each_part(node)) : product_of_terms(node);
      case Prim::Dot: return from_parts(matrix_product(parts(node, 0), forms_[node.inputs[1]]));
      case Prim::Conv: return from_parts(convolution(parts(node, 0), parts(node, 1), node.conv()));
      case Prim::Scatter:
        if (node.fn == Fn::Mul || node.fn == Fn::Div) return scattered_factors(node);
        [[fallthrough]];
      default: return from_pairs(on_wholes(moving_pairs(node)));
    }
  }

  Value nested(Node node) const {
    auto& bodies = std::get<ir::Bodies>(node.attr);
    for (ir::GraphPtr& body : bodies.graphs) {
      if (has_complex(*body)) body = Splitter(*body, derived_).run();
    }
    for (ir::Type& type : bodies.results) type = paired(type);
    return on_wholes(node);
  }

  Value library_call(Node node) const {
    ir::Call call = node.call();
    // A check's routine does not get the condition.
    ComplexFlags inputs;
    for (Id input : std::span(node.inputs).subspan(node.prim == Prim::Check ? 1 : 0))
      inputs.push_back(is_complex_node(input));
    ComplexFlags outputs;
    for (ir::Type& type : call.results) {
      outputs.push_back(is_complex(type.dtype));
      type = paired(type);
    }
    if (std::ranges::count(inputs, true) + std::ranges::count(outputs, true) > 0) {
      call.routine = on_pairs(call.routine, std::move(inputs), std::move(outputs));
      node.attr = std::make_shared<const ir::Call>(std::move(call));
    }
    return on_wholes(node);
  }

  // Generated code reduces and scatters each real number by itself, so these two are library code.

  Forms product_of_terms(const Node& node) const {
    const auto run = [](Routine::Inputs in, Routine::Outputs out, Workers& workers, bool down) {
      (down ? kernels::multiply_columns : kernels::multiply_rows)(unpaired(in[0]), unpaired(out[0]),
                                                                  workers);
    };
    // Leading axes were moved to the end by a view. They are multiplied where they lie.
    const Node& terms = graph_[node.inputs[0]];
    Value pairs = forms_[node.inputs[0]].whole;
    const bool down = terms.prim == Prim::View && is_transposed_matrix(graph_, terms, node.count);
    if (down) pairs = forms_[terms.inputs[0]].whole;
    return from_pairs(
        ir::call(*out_, {Routine("complex_product", run, down), {paired(node.type)}}, {pairs})[0]);
  }

  Forms scattered_factors(const Node& node) const {
    const auto run = [](Routine::Inputs in, Routine::Outputs out, Workers& workers, bool divides) {
      kernels::scatter_factors(unpaired(in[0]), in[1], unpaired(in[2]), divides, unpaired(out[0]),
                               workers);
    };
    const auto input = [&](int i) { return forms_[node.inputs[i]].whole; };
    return from_pairs(
        ir::call(*out_, {Routine("scatter_factors", run, node.fn == Fn::Div), {paired(node.type)}},
                 {input(0), cast(input(1), DType::I64), input(2)})[0]);
  }

  Forms constant(Id id) const {
    const Node& node = graph_[id];
    const auto make = [&] { return make_constant(paired(node.constant()->tensor())); };
    const ConstantPtr pairs =
        derived_.find_or_make(graph_, id, DerivedConstants::Derivation::Pairs, 0, make);
    Forms forms = from_pairs(ir::constant(*out_, pairs));
    if (!node.count.is(1)) return forms;
    // The builder and the kernels know more about a scalar constant than about a view of one.
    const std::vector<double> numbers = to_doubles(pairs->tensor());
    forms.parts = {full_like(forms.parts.re, numbers[0]), full_like(forms.parts.im, numbers[1])};
    return forms;
  }

  Forms moved(const Node& node) const {
    const Forms& source = forms_[node.inputs[0]];
    const Parts z = on_each_part(node);
    const bool keeps_pairs = node.prim == Prim::Reshape ||
                             (source.is_in_memory && moves_runs(node, source.parts.re.rank()));
    if (!keeps_pairs) return from_parts(z);
    return {on_wholes(moving_pairs(node)), z, source.is_in_memory};
  }

  Parts made_of_reals(const Node& node) const {
    const Value x = forms_[node.inputs[0]].whole;
    const DType dtype = paired(node.type).dtype;
    if (node.fn == Fn::Complex) return {x, forms_[node.inputs[1]].whole};
    if (node.fn == Fn::Cast) return {cast(x, dtype), ir::zeros(*out_, {dtype, x.extents()})};
    HR_ASSERT(node.fn == Fn::Bitcast);
    const Value bits = bitcast(x, DType::U64);
    return {bitcast(cast(bits, DType::U32), dtype), bitcast(cast(bits >> 32, DType::U32), dtype)};
  }

  /// A Map of complex operands.
  Forms of_complex(const Node& node) const {
    if (node.fn == Fn::Select) return from_parts(on_each_part(node));
    const Parts& z = parts(node, 0);
    const Parts& w = forms_[node.inputs.back()].parts;
    const DType dtype = paired(node.type).dtype;
    const auto bits_of = [](Value x) { return cast(bitcast(x, DType::U32), DType::U64); };
    switch (node.fn) {
      case Fn::Real: return {z.re};
      case Fn::Imag: return {z.im};
      case Fn::Abs: return {magnitude(z)};
      case Fn::Eq: return {z.re == w.re && z.im == w.im};
      case Fn::Ne: return {z.re != w.re || z.im != w.im};
      case Fn::Bitcast: return {bitcast(bits_of(z.re) | bits_of(z.im) << 32, dtype)};
      case Fn::Cast:
        if (!is_complex(node.type.dtype)) return {cast(z.re, dtype)};
        return from_parts({cast(z.re, dtype), cast(z.im, dtype)});
      default:
        return from_parts(node.inputs.size() == 1 ? complex_function(node.fn, z)
                                                  : complex_function(node.fn, z, w));
    }
  }

  const ir::Graph& graph_;
  DerivedConstants& derived_;
  std::shared_ptr<ir::Graph> out_ = std::make_shared<ir::Graph>();
  std::vector<Forms> forms_;
};

}  // namespace

ir::GraphPtr split_complex(const ir::GraphPtr& graph, DerivedConstants& derived) {
  if (!has_complex(*graph)) return graph;
  log_firing("split_complex");
  return Splitter(*graph, derived).run();
}

}  // namespace headrace::passes
