// Finds what a program needs and what it may write, through loops and branches.

#include <algorithm>
#include <unordered_map>

#include "lower/graph/functions.h"
#include "lower/graph/program.h"
#include "lower/graph/saving.h"

namespace headrace::lower {
namespace {

bool is_identity(const OpNode& node) {
  return node.inputs.size() == 1 &&
         (node.def->op.ends_with("Identity") || node.def->op.ends_with("NextIteration") ||
          node.def->op.ends_with("Enter") || node.def->op.ends_with("Exit"));
}

struct Producer {
  int node = -1;
  int output = -1;  ///< -1 for the node's `done` slot.
};

std::vector<Producer> producers_of(const Block& block) {
  std::vector<Producer> producers(block.num_slots);
  for (int n = 0; n < std::ssize(block.nodes); ++n) {
    const OpNode& node = block.nodes[n];
    if (node.done != kNoSlot) producers[node.done] = {n, -1};
    for (int k = 0; k < std::ssize(node.outputs); ++k) {
      if (node.outputs[k] != kNoSlot) producers[node.outputs[k]] = {n, k};
    }
  }
  return producers;
}

/// Marks slots, and spreads the marks back to the slots that they come from. Each value of a loop
/// or a branch is followed on its own.
class Marks {
 public:
  enum class Follow : uint8_t {
    Everything,  ///< Whatever must run first.
    Values,      ///< The same, without control edges.
    Handles,     ///< Only where a handle can have come from.
  };
  Marks(Block& main, Follow follow) : follow_(follow) { index(main, nullptr, -1); }

  void mark(const Block& block, Slot slot) {
    if (slot == kNoSlot) return;
    Table& table = tables_.at(&block);
    if (table.slots[slot]) return;
    table.slots[slot] = true;
    pending_.emplace_back(&block, slot);
  }

  void mark_node(const Block& block, int n) {
    Table& table = tables_.at(&block);
    if (table.nodes[n]) return;
    table.nodes[n] = true;
    const OpNode& node = block.nodes[n];
    if (follow_ == Follow::Handles) {
      if (!node.bodies.empty()) return;
      if (node.op != nullptr && !node.op->written_inputs.empty()) return;
      if (node.def->op == "ReadVariableOp") return;
    }
    if (follow_ == Follow::Everything) {
      for (Slot slot : node.controls) mark(block, slot);
      for (const Block& body : node.bodies) {
        for (Slot slot : body.targets) mark(body, slot);
      }
    }
    if (node.kind == OpNode::Kind::Loop) {
      mark(node.bodies[0], node.bodies[0].results[0]);
    } else if (!node.bodies.empty()) {
      mark(block, node.inputs[0]);
    } else {
      for (Slot slot : node.inputs) mark(block, slot);
    }
  }

  void spread() {
    while (!pending_.empty()) {
      const auto [block, slot] = pending_.back();
      pending_.pop_back();
      const Table& table = tables_.at(block);
      if (slot >= block->num_params) {
        const Producer from = table.producers[slot];
        if (from.node >= 0) spread_output(*block, from);
      } else if (table.parent != nullptr) {
        const OpNode& owner = table.parent->nodes[table.owner];
        const bool is_loop = owner.kind == OpNode::Kind::Loop;
        mark(*table.parent, owner.inputs[slot + !is_loop]);
        if (is_loop) mark(owner.bodies[1], owner.bodies[1].results[slot]);
      }
    }
  }

  bool has(const Block& block, Slot slot) const {
    return slot != kNoSlot && tables_.at(&block).slots[slot];
  }
  bool has_node(const Block& block, int n) const { return tables_.at(&block).nodes[n]; }

 private:
  struct Table {
    const Block* parent;
    int owner;
    std::vector<Producer> producers;
    std::vector<bool> slots;
    std::vector<bool> nodes;
  };

  void index(const Block& block, const Block* parent, int owner) {
    tables_[&block] = {parent, owner, producers_of(block), std::vector<bool>(block.num_slots),
                       std::vector<bool>(block.nodes.size())};
    for (int n = 0; n < std::ssize(block.nodes); ++n) {
      for (const Block& body : block.nodes[n].bodies) index(body, &block, n);
    }
  }

  void spread_output(const Block& block, Producer from) {
    mark_node(block, from.node);
    const OpNode& node = block.nodes[from.node];
    if (from.output < 0 || node.bodies.empty()) return;
    require(from.output < std::ssize(node.bodies.back().results), "node \"{}\" has no output {}",
            node.origin->node, from.output);
    if (node.kind == OpNode::Kind::Loop) {
      mark(node.bodies[1], from.output);
    } else {
      for (const Block& body : node.bodies) mark(body, body.results[from.output]);
    }
  }

  Follow follow_;
  std::unordered_map<const Block*, Table> tables_;
  std::vector<std::pair<const Block*, Slot>> pending_;
};

void for_each_node(Block& block, const std::function<void(Block&, int)>& visit) {
  for (int n = 0; n < std::ssize(block.nodes); ++n) {
    visit(block, n);
    for (Block& body : block.nodes[n].bodies) for_each_node(body, visit);
  }
}

void find_changes(Block& body) {
  const std::vector<Producer> producers = producers_of(body);
  for (Slot param = 0; param < body.num_params; ++param) {
    Change change = Change::None;
    for (Slot slot = body.results[param]; slot != param && slot != kNoSlot;) {
      const Producer from = producers[slot];
      const OpNode* node = from.node < 0 ? nullptr : &body.nodes[from.node];
      if (node != nullptr && is_identity(*node)) {
        slot = node->inputs[0];
      } else if (node != nullptr && node->kind == OpNode::Kind::Loop &&
                 node->bodies[1].changes[from.output] == Change::None) {
        slot = node->inputs[from.output];
      } else {
        const bool adds =
            node != nullptr && (node->def->op.starts_with("Add") || node->def->op == "Sub");
        change = adds ? Change::Adds : Change::Other;
        break;
      }
    }
    body.changes.push_back(change);
  }
}

void drop_operands(OpNode& node, const Block& block, const Marks& live) {
  const bool is_loop = node.kind == OpNode::Kind::Loop;
  for (Slot param = 0; param < node.bodies[0].num_params; ++param) {
    const auto uses = [&](const Block& body) { return live.has(body, param); };
    if (std::ranges::any_of(node.bodies, uses)) continue;
    node.inputs[param + !is_loop] = kNoSlot;
    if (is_loop) node.bodies[1].results[param] = kNoSlot;
  }
  if (is_loop) return;
  for (Block& body : node.bodies) {
    for (size_t k = 0; k < body.results.size(); ++k) {
      if (k >= node.outputs.size() || !live.has(block, node.outputs[k])) body.results[k] = kNoSlot;
    }
  }
}

void sweep(Block& block, const Marks& live) {
  const auto is_dead = [&](Slot slot) { return !live.has(block, slot); };
  std::vector<OpNode> kept;
  for (int n = 0; n < std::ssize(block.nodes); ++n) {
    if (!live.has_node(block, n)) continue;
    OpNode& node = block.nodes[n];
    if (!node.bodies.empty()) drop_operands(node, block, live);
    for (Block& body : node.bodies) {
      sweep(body, live);
      node.is_stateful = node.is_stateful || std::ranges::any_of(body.nodes, &OpNode::is_stateful);
    }
    if (node.kind == OpNode::Kind::Loop) find_changes(node.bodies[1]);
    std::ranges::replace_if(node.outputs, is_dead, kNoSlot);
    std::erase_if(node.controls, is_dead);
    if (is_dead(node.done)) node.done = kNoSlot;
    kept.push_back(std::move(node));
  }
  std::erase_if(block.targets, is_dead);
  block.nodes = std::move(kept);
}

void drop_dead_nodes(Program& program, bool saves_only) {
  Block& main = program.main;
  Marks live(main, saves_only ? Marks::Follow::Values : Marks::Follow::Everything);
  if (saves_only) {
    for (int n = 0; n < std::ssize(main.nodes); ++n) {
      OpNode& node = main.nodes[n];
      if (node.op != &save_op() || node.inputs.empty()) continue;
      node.inputs[0] = kNoSlot;
      live.mark_node(main, n);
    }
  } else {
    for (Slot slot : main.results) live.mark(main, slot);
    for (Slot slot : main.targets) live.mark(main, slot);
  }
  live.spread();
  for (Slot slot = 0; slot < main.num_params; ++slot) {
    program.feed_is_used.push_back(live.has(main, slot));
  }
  sweep(main, live);
}

void find_writes(Program& program) {
  Marks written(program.main, Marks::Follow::Handles);
  for_each_node(program.main, [&](Block& block, int n) {
    const OpNode& node = block.nodes[n];
    if (node.op == nullptr) return;
    for (int input : node.op->written_inputs) {
      if (input < std::ssize(node.inputs)) written.mark(block, node.inputs[input]);
    }
  });
  written.spread();
  for_each_node(program.main, [&](Block& block, int n) {
    const OpNode& node = block.nodes[n];
    if (written.has_node(block, n) && is_variable_op(node.def->op)) {
      program.written_variables.insert(resource_key(*node.def, node.origin->node));
    }
  });
  for (Slot slot = 0; slot < program.main.num_params; ++slot) {
    program.feed_is_written.push_back(written.has(program.main, slot));
  }
}

template <class Names>
std::string listed(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

void prune(Program& program, bool saves_only) {
  drop_dead_nodes(program, saves_only);
  find_writes(program);
  for_each_node(program.main, [&](Block& block, int n) {
    const OpNode& node = block.nodes[n];
    const std::string& op = node.def->op;
    if (node.op == nullptr) {
      program.unsupported_ops.insert(op);
    } else if (node.op->family == kFallbackFamily) {
      program.fallback_ops.insert(op);
    } else if (is_placeholder_op(op)) {
      program.missing_feeds.push_back(node.origin->node);
    } else if (op.starts_with("TensorArrayGrad")) {
      program.gradient_sources.emplace(string_attr(node.def->attrs, "source"));
    }
  });
}

void require_runnable(const Program& program) {
  if (!program.unsupported_ops.empty()) {
    fail(ErrorCode::Unimplemented, "the model uses {} that headrace does not support: {}",
         program.unsupported_ops.size() == 1 ? "an op" : "ops", listed(program.unsupported_ops));
  }
  if (!program.missing_feeds.empty()) {
    fail("the outputs need placeholders that are not among the inputs: {}",
         listed(program.missing_feeds));
  }
}

std::string resource_key(const formats::NodeDef& def, const std::string& name) {
  // TensorFlow's name for a resource that is not shared with any other node.
  constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  const std::string_view container = string_attr(def.attrs, "container");
  const std::string_view shared = string_attr(def.attrs, "shared_name");
  const std::string_view own = shared.empty() || shared == kAnonymous ? name : shared;
  return container.empty() ? std::string(own) : fmt::format("{}:{}", container, own);
}

bool is_variable_op(std::string_view op) {
  return op == "VarHandleOp" || op == "VariableV2" || op == "Variable";
}

bool is_placeholder_op(std::string_view op) { return op == "Placeholder" || op == "PlaceholderV2"; }

}  // namespace headrace::lower
