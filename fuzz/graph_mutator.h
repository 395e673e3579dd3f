#pragma once

// Changes a GraphDef's meaning and keeps its encoding valid, which changed bytes seldom do.

#include <array>
#include <cstring>
#include <random>

#include "base/elements.h"
#include "base/shape.h"
#include "formats/models/graph_def.h"

namespace headrace {

class GraphMutator {
 public:
  explicit GraphMutator(unsigned seed) : random_(seed) {}

  void mutate(formats::GraphDef& graph) {
    std::vector<formats::NodeDef>* nodes = &graph.nodes;
    if (!graph.functions.empty() && below(2) == 0) nodes = &pick(graph.functions).second.nodes;
    if (nodes->empty()) return;
    formats::NodeDef& node = pick(*nodes);
    const formats::NodeDef other = pick(*nodes);
    switch (below(16)) {
      case 0: node.op = other.op; break;
      case 1: node.inputs.push_back(other.name); break;
      case 2: node.inputs.resize(below(node.inputs.size() + 1)); break;
      case 3:
      case 4:
        if (!node.inputs.empty()) pick(node.inputs) = other.name + (below(4) == 0 ? ":1" : "");
        break;
      case 5:
        if (!node.attrs.empty()) node.attrs.erase(std::string(pick(node.attrs).first));
        break;
      default:
        if (!node.attrs.empty()) mutate(pick(node.attrs).second);
    }
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  template <class Container>
  typename Container::value_type& pick(Container& items) {
    return *std::next(items.begin(), below(items.size()));
  }

  int64_t integer() {
    constexpr std::array<int64_t, 6> kEdges = {INT32_MAX, INT32_MIN, INT64_MAX,
                                               INT64_MIN, 65,        -100};
    return below(5) == 0 ? kEdges.at(below(kEdges.size())) : static_cast<int64_t>(below(9)) - 3;
  }

  void mutate(Shape& numbers) {
    const size_t choice = numbers.empty() ? 0 : below(4);
    if (choice == 0) numbers.push_back(integer());
    if (choice == 1) numbers.pop_back();
    if (choice >= 2) pick(numbers) = integer();
  }

  void mutate(formats::TensorLiteral& literal) {
    if (!literal.stored) return;
    const Tensor values = literal.stored->tensor().clone();
    if (is_integer(values.dtype()) && values.size() > 0 && below(2) == 0) {
      const int64_t value = integer();
      const size_t width = size_of(values.dtype());
      std::memcpy(static_cast<char*>(values.raw()) + below(values.size()) * width, &value, width);
    } else {
      mutate(literal.shape);
      for (int64_t& extent : literal.shape) extent = extent < 0 || extent > 100 ? 0 : extent;
    }
    literal.stored = make_constant(values);
  }

  void mutate(formats::AttrValue& value) {
    if (!value.tensors.empty()) {
      mutate(pick(value.tensors));
    } else if (!value.shapes.empty()) {
      formats::PartialShape& shape = pick(value.shapes);
      mutate(shape ? *shape : shape.emplace());
    } else if (!value.types.empty()) {
      pick(value.types).code = static_cast<int>(below(24));
    } else if (!value.bools.empty()) {
      value.bools.flip();
    } else if (!value.floats.empty()) {
      pick(value.floats) = static_cast<float>(integer()) / static_cast<float>(integer());
    } else if (value.strings.empty()) {
      mutate(value.ints);
    }
  }

  std::minstd_rand random_;
};

}  // namespace headrace
