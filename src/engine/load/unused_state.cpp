#include "engine/load/unused_state.h"

#include <algorithm>

#include "base/text.h"
#include "lower/graph/functions.h"
#include "lower/graph/saving.h"

namespace headrace::engine {
namespace {

using lower::kNoSlot;
using lower::OpNode;
using lower::Slot;

bool is_restore(const OpNode& node) { return node.op != nullptr && node.def->op == "RestoreV2"; }
bool is_save(const OpNode& node) { return node.op == &lower::save_op(); }

// Appends the keys of the state that a node, or any node in its bodies, may create.
void find_keys(const OpNode& node, std::vector<std::string>& keys) {
  const formats::NodeDef& def = *node.def;
  if (lower::is_variable_op(def.op) || def.op.find("HashTable") != std::string::npos ||
      def.attrs.contains("shared_name") ||
      (node.op != nullptr && node.op->family == lower::kFallbackFamily)) {
    keys.push_back(lower::resource_key(def, node.origin->node));
  }
  for (const lower::Block& body : node.bodies) {
    for (const OpNode& inner : body.nodes) find_keys(inner, keys);
  }
}

// What keeps headrace from running the node, or an empty text.
std::string obstacle_in(const OpNode& node) {
  if (node.op == nullptr) return "the op " + node.def->op;
  if (is_restore(node) || is_save(node)) return "";
  for (const auto& [name, attr] : node.def->attrs) {
    for (const formats::DataType type : attr.types) {
      if (type.code != 0 && !type.dtype()) return "the type " + type.name();
    }
  }
  for (const lower::Block& body : node.bodies) {
    for (const OpNode& inner : body.nodes) {
      if (std::string obstacle = obstacle_in(inner); !obstacle.empty()) return obstacle;
    }
  }
  return "";
}

/// Finds the nodes of a block that go with the ones which cannot run.
class Losses {
 public:
  explicit Losses(const lower::Block& block)
      : block_(&block),
        producers_(block.num_slots, -1),
        readers_(block.num_slots),
        keys_(block.nodes.size()),
        is_lost_(block.nodes.size()),
        is_searched_(block.nodes.size()),
        is_slot_lost_(block.num_slots) {
    for (int n = 0; n < std::ssize(block.nodes); ++n) {
      const OpNode& node = block.nodes[n];
      for (const Slot slot : node.outputs) {
        if (slot != kNoSlot) producers_[slot] = n;
      }
      for (const Slot slot : node.inputs) {
        if (slot != kNoSlot) readers_[slot].push_back(n);
      }
      find_keys(node, keys_[n]);
      for (const std::string& key : keys_[n]) creators_[key].push_back(n);
    }
  }

  void find(const std::map<std::string, std::string>& lost_before) {
    for (const auto& [key, cause] : lost_before) {
      lose_state(key, cause);
      spread(cause);
    }
    for (int n = 0; n < std::ssize(block_->nodes); ++n) {
      const OpNode& node = block_->nodes[n];
      if (const std::string obstacle = obstacle_in(node); !obstacle.empty()) {
        pending_.push_back(n);
        spread(obstacle);
      } else if (is_restore(node) && node.def->attrs.contains("dtypes")) {
        const std::vector<formats::DataType>& types = node.def->attrs.at("dtypes").types;
        for (size_t k = 0; k < std::min(types.size(), node.outputs.size()); ++k) {
          const std::optional<DType> dtype = types[k].dtype();
          if (dtype && (is_plain(*dtype) || dtype == DType::String)) continue;
          lose_slot(node.outputs[k]);
          spread("a checkpoint entry of type " + types[k].name());
        }
      }
    }
  }

  bool has_node(size_t n) const { return is_lost_[n]; }
  bool has_slot(Slot slot) const { return slot != kNoSlot && is_slot_lost_[slot]; }
  bool has_any() const { return std::ranges::count(is_lost_, true) > 0; }
  /// By key, with the cause.
  const std::map<std::string, std::string>& state() const { return state_; }

 private:
  void lose_state(const std::string& key, const std::string& cause) {
    if (!state_.emplace(key, cause).second) return;
    pending_.insert(pending_.end(), creators_[key].begin(), creators_[key].end());
  }

  // A save op goes on without the tensor.
  void lose_slot(Slot slot) {
    if (slot == kNoSlot) return;
    is_slot_lost_[slot] = true;
    for (const int reader : readers_[slot]) {
      if (!is_save(block_->nodes[reader])) pending_.push_back(reader);
    }
  }

  // The node might have changed any state whose handle can reach it.
  void lose_state_before(int start, const std::string& cause) {
    for (std::vector<int> sources = {start}; !sources.empty();) {
      const int n = sources.back();
      sources.pop_back();
      const OpNode& node = block_->nodes[n];
      if (is_searched_[n] || (n != start && node.def->op == "ReadVariableOp")) continue;
      is_searched_[n] = true;
      for (const std::string& key : keys_[n]) lose_state(key, cause);
      for (const Slot slot : node.inputs) {
        if (slot != kNoSlot && producers_[slot] >= 0) sources.push_back(producers_[slot]);
      }
    }
  }

  void spread(const std::string& cause) {
    while (!pending_.empty()) {
      const int n = pending_.back();
      pending_.pop_back();
      if (is_lost_[n]) continue;
      is_lost_[n] = true;
      for (const Slot slot : block_->nodes[n].outputs) lose_slot(slot);
      lose_state_before(n, cause);
    }
  }

  const lower::Block* block_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> readers_;
  std::vector<std::vector<std::string>> keys_;
  std::map<std::string, std::vector<int>> creators_;
  std::vector<bool> is_lost_;
  std::vector<bool> is_searched_;
  std::vector<bool> is_slot_lost_;
  std::vector<int> pending_;
  std::map<std::string, std::string> state_;
};

// A lost node becomes a NoOp, which keeps the order of the others. Entries of the checkpoint that
// only lost nodes would have taken are not read.
void remove_nodes(lower::Program& program, const Losses& losses) {
  const formats::NodeDef& no_op = program.own_defs.emplace_back(formats::NodeDef{.op = "NoOp"});
  std::vector<bool> is_read(program.main.num_slots);
  const auto is_unread = [&](Slot slot) { return slot == kNoSlot || !is_read[slot]; };
  for (size_t n = program.main.nodes.size(); n-- > 0;) {
    OpNode& node = program.main.nodes[n];
    if (losses.has_node(n) ||
        (node.def->op == "Identity" && std::ranges::all_of(node.outputs, is_unread))) {
      node = {.def = &no_op,
              .op = lower::op_table().find(no_op.op),
              .origin = node.origin,
              .serial = node.serial,
              .controls = node.controls,
              .done = node.done};
    }
    if (is_restore(node)) std::ranges::replace_if(node.outputs, is_unread, kNoSlot);
    for (Slot& slot : node.inputs) {
      if (losses.has_slot(slot)) slot = kNoSlot;
      if (slot != kNoSlot) is_read[slot] = true;
    }
  }
  program.unsupported_ops.clear();
}

std::string needed_but_lost(const std::string& key, const std::string& cause) {
  return fmt::format(
      "the outputs need the variable or table {}, which involves {} that headrace does not support",
      in_quotes(key), printable(cause));
}

}  // namespace

std::set<std::string> state_used_by(const lower::Program& program) {
  std::vector<std::string> keys;
  for (const OpNode& node : program.main.nodes) find_keys(node, keys);
  return {keys.begin(), keys.end()};
}

void UnusedState::note_uses(const std::set<std::string>& keys) {
  for (const auto& [key, cause] : lost_) {
    if (keys.contains(key)) fail(ErrorCode::Unimplemented, "{}", needed_but_lost(key, cause));
  }
  used_.insert(keys.begin(), keys.end());
}

std::optional<std::string> UnusedState::leave_out(lower::Program& program) {
  // A call could read the file that such an op would have written.
  for (const std::string& op : program.unsupported_ops) {
    if (op == "WriteFile" || op == "MergeV2Checkpoints" || op.starts_with("Save"))
      return std::nullopt;
  }
  Losses losses(program.main);
  losses.find(lost_);
  for (const auto& [key, cause] : losses.state()) {
    if (used_.contains(key)) return needed_but_lost(key, cause);
  }
  lost_ = losses.state();
  if (losses.has_any()) remove_nodes(program, losses);
  return std::nullopt;
}

}  // namespace headrace::engine
