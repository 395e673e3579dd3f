#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "base/text.h"
#include "c/shapes/rule.h"

namespace headrace::c {
namespace {

// It is never destroyed, since other threads may still build graphs as the program exits.
const Rules& all_rules() {
  static const Rules* const rules = [] {
    auto* all = new Rules;
    add_array_rules(*all);
    add_elementwise_rules(*all);
    add_layer_rules(*all);
    return all;
  }();
  return *rules;
}

}  // namespace

std::vector<Facts> infer(const formats::NodeDef& def, std::span<const Facts* const> inputs,
                         size_t num_outputs, int producer) {
  std::vector<Facts> outputs(num_outputs);
  try {
    if (const Rules::Rule rule = all_rules().find(def.op))
      rule(Node(def, inputs, outputs, producer));
  } catch (const std::bad_optional_access&) {
    // The rule has asked for something that is unknown.
  } catch (const std::out_of_range&) {
    fail("an input has too few axes, or an attribute too few elements");
  }
  for (Facts& facts : outputs) {
    if (facts.shape) std::ranges::replace_if(*facts.shape, [](int64_t n) { return n < 0; }, -1);
    if (facts.values && (!facts.shape || count_of(*facts.shape) != std::ssize(*facts.values)))
      facts.values.reset();
  }
  return outputs;
}

bool can_merge(const PartialShape& a, const PartialShape& b) {
  return !a || !b ||
         std::ranges::equal(*a, *b, [](int64_t x, int64_t y) { return x < 0 || y < 0 || x == y; });
}

PartialShape merged(const PartialShape& a, const PartialShape& b) {
  if (!a || !b) return a ? a : b;
  if (!can_merge(a, b)) fail("shapes {} and {} do not agree", shape_text(*a), shape_text(*b));
  Shape shape = *a;
  std::ranges::transform(shape, *b, shape.begin(), merged_extent);
  return shape;
}

const Facts& Node::input(int i) const {
  require(i >= 0 && i < num_inputs(), "there is no input {}", i);
  return *inputs_[i];
}

Shape Node::ranked(int i, int rank) const {
  if (!shape(i)) return unknown_extents(rank);
  require(rank_of(known(i)) == rank, "input {} has shape {}, but must have rank {}", i,
          shape_text(known(i)), rank);
  return known(i);
}

Shape Node::ints(int i) const {
  const Shape& values = input(i).values.value();
  if (std::ranges::count(values, kUnknownValue) > 0) throw std::bad_optional_access();
  return values;
}

int64_t Node::integer(int i) const { return ints(i).at(0); }

PartialShape Node::as_shape(int i) const {
  if (!shape(i) || known(i).size() != 1 || known(i)[0] < 0) return std::nullopt;
  if (!input(i).values) return unknown_extents(known(i)[0]);
  Shape extents = *input(i).values;
  std::ranges::replace(extents, kUnknownValue, -1);
  require(std::ranges::all_of(extents, [](int64_t n) { return n >= -1; }), "{} is not a shape",
          extents);
  return extents;
}

Facts& Node::output(int k) const {
  require(k < num_outputs(), "there is no output {}", k);
  return outputs_[k];
}

void Node::set_all(const PartialShape& shape) const {
  for (Facts& facts : outputs_) facts.shape = shape;
}

void Rules::add(std::string_view ops, Rule rule) {
  for (std::string& op : split_text(ops, ' '))
    HR_ASSERT(by_op_.emplace(std::move(op), rule).second);
}

Rules::Rule Rules::find(const std::string& op) const {
  const auto found = by_op_.find(op);
  return found == by_op_.end() ? nullptr : found->second;
}

Shape unknown_extents(int64_t rank) {
  require(rank >= 0 && rank <= kMaxRank, "a tensor cannot have {} axes", rank);
  Shape shape(rank, -1);
  return shape;
}

int64_t merged_extent(int64_t a, int64_t b) {
  require(a < 0 || b < 0 || a == b, "extents {} and {} must be equal", a, b);
  return std::max(a, b);
}

int64_t extent_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  return a < 0 || __builtin_add_overflow(a, b, &sum) || b < 0 ? -1 : sum;
}

int64_t extent_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &product) ? -1 : product;
}

int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = extent_product(count, extent);
  return count;
}

PartialShape broadcast(const PartialShape& a, const PartialShape& b) {
  if (!a || !b) return std::nullopt;
  const auto& [shorter, longer] = a->size() < b->size() ? std::tie(*a, *b) : std::tie(*b, *a);
  Shape shape = longer;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = shape[shape.size() - shorter.size() + i];
    const int64_t other = shorter[i];
    if (extent == 1 || other == 1) {
      extent = extent == 1 ? other : extent;
    } else if (extent < 0 || other < 0) {
      extent = std::max(extent, other) > 1 ? std::max(extent, other) : -1;
    } else if (extent != other) {
      fail("shapes {} and {} do not broadcast", shape_text(*a), shape_text(*b));
    }
  }
  return shape;
}

}  // namespace headrace::c
