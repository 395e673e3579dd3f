#pragma once

// What the rule for an op's shapes sees. An extent of -1 is unknown.
//
// A rule that needs something unknown just asks for it, by `known`, `ints` or `integer`. That ends
// the rule, and the outputs keep what it has set so far. So a rule may set a rank first, and then
// try for more.

#include <string_view>
#include <unordered_map>

#include "base/error.h"
#include "base/shape.h"
#include "c/shapes/inference.h"

namespace headrace::c {

using formats::PartialShape;

class Node {
 public:
  Node(const formats::NodeDef& def, std::span<const Facts* const> inputs, std::span<Facts> outputs,
       int producer)
      : def_(&def), inputs_(inputs), outputs_(outputs), producer_(producer) {}

  const std::string& op() const { return def_->op; }
  int producer() const { return producer_; }
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }

  const Facts& input(int i) const;
  const PartialShape& shape(int i) const { return input(i).shape; }
  /// The shape of an input whose rank is known.
  const Shape& known(int i) const { return shape(i).value(); }
  /// The shape of an input that must have this rank.
  Shape ranked(int i, int rank) const;
  /// The elements of an input, all of which are known.
  Shape ints(int i) const;
  int64_t integer(int i) const;
  /// An input that holds a shape, as far as it is known.
  PartialShape as_shape(int i) const;

  bool has_attr(std::string_view name) const { return def_->attrs.contains(name); }
  const formats::AttrValue& attr(const std::string& name) const { return def_->attrs.at(name); }
  int64_t attr_int(const std::string& name) const { return attr(name).ints.at(0); }
  /// These two give false and an empty text for an attribute that the op lacks.
  bool attr_bool(const std::string& name) const { return has_attr(name) && attr(name).bools.at(0); }
  std::string attr_string(const std::string& name) const {
    return has_attr(name) ? attr(name).strings.at(0) : "";
  }

  Facts& output(int k = 0) const;
  void set(PartialShape shape, int k = 0) const { output(k).shape = std::move(shape); }
  void set_all(const PartialShape& shape) const;

 private:
  const formats::NodeDef* def_;
  std::span<const Facts* const> inputs_;
  std::span<Facts> outputs_;
  int producer_;
};

class Rules {
 public:
  using Rule = void (*)(const Node&);
  /// `ops` are names with spaces between them.
  void add(std::string_view ops, Rule rule);
  /// Null if there is none.
  Rule find(const std::string& op) const;

 private:
  std::unordered_map<std::string, Rule> by_op_;
};

void add_array_rules(Rules& rules);
void add_elementwise_rules(Rules& rules);
void add_layer_rules(Rules& rules);

/// A shape of which only the rank is known.
Shape unknown_extents(int64_t rank);
/// Throws if both are known and differ.
int64_t merged_extent(int64_t a, int64_t b);
/// These are unknown if an operand is, or if they overflow.
int64_t extent_sum(int64_t a, int64_t b);
int64_t extent_product(int64_t a, int64_t b);
int64_t count_of(std::span<const int64_t> shape);
PartialShape broadcast(const PartialShape& a, const PartialShape& b);
inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

}  // namespace headrace::c
