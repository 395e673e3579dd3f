// Builds a Program: orders each graph's nodes, inlines calls, and makes a Loop of each frame.

#include <algorithm>
#include <map>
#include <unordered_set>

#include "lower/graph/aliases.h"
#include "lower/graph/functions.h"
#include "lower/graph/program.h"
#include "lower/graph/saving.h"
#include "lower/graph/session_flatten.h"
#include "lower/graph/source_graph.h"
#include "lower/lists/variants.h"

namespace headrace::lower {
namespace {

using formats::FunctionRef;
using formats::NodeDef;

/// What a node of a source graph became: one node of a block, or the values of an inlined call.
struct Emitted {
  int node = -1;
  const formats::FunctionDef* callee = nullptr;
  std::vector<Slot> values;
  Slot done = kNoSlot;
};

/// One pass over part of a source graph. A unit is a node or, past the nodes, a frame.
struct Scope {
  SourceGraph* source;
  Block* block;
  std::string prefix;
  /// Unlike `prefix`, it differs for every call. Only a session needs it.
  std::string path;
  std::vector<Slot> arguments;
  /// The caller's attributes, for the placeholders in a function's nodes.
  std::shared_ptr<const formats::Attrs> attrs;
  /// The outputs whose values are given, by node and position.
  std::map<std::pair<int, int>, Slot> given;
  /// Every node waits for it, so that a call on an untaken path is dead throughout.
  Slot gate = kNoSlot;
  std::unordered_map<int, Emitted> emitted;

  bool is_given(const Edge& edge) const {
    if (edge.kind == Edge::Kind::Argument) return true;
    if (edge.kind == Edge::Kind::Data) return given.contains({edge.node, position(edge)});
    const auto next = given.lower_bound({edge.node, 0});
    return next != given.end() && next->first.first == edge.node;
  }
  static int position(const Edge& edge) { return edge.port == "output_true" ? 1 : edge.index; }
};

Block block_with_params(size_t count) {
  return {.num_params = static_cast<int>(count), .num_slots = static_cast<int>(count)};
}

std::vector<Slot> params_of(const Block& block) {
  std::vector<Slot> slots(block.num_params);
  for (Slot slot = 0; slot < block.num_params; ++slot) slots[slot] = slot;
  return slots;
}

const std::vector<FunctionRef>& function_attr(const NodeDef& def, std::string_view name) {
  const auto found = def.attrs.find(name);
  require(found != def.attrs.end() && !found->second.functions.empty(),
          "node \"{}\" ({}) lacks the function \"{}\"", def.name, def.op, name);
  return found->second.functions;
}

bool writes_files(std::string_view op) {
  return op == "WriteFile" || op.starts_with("Save") || op == "MergeV2Checkpoints";
}

class Flattener {
 public:
  /// `numbers` is null outside a session.
  Flattener(Program& program, const Selection& selection, NodeNumbers* numbers)
      : program_(&program), selection_(&selection), numbers_(numbers), library_(*program.graph) {}

  void run() {
    SourceGraph source(program_->graph->nodes, nullptr);
    Block& main = program_->main = block_with_params(selection_->feeds.size());
    Scope scope{.source = &source, .block = &main};
    const auto tensor = [&](const std::string& name) {
      const Edge edge = source.edge(name);
      require(edge.kind == Edge::Kind::Data, "\"{}\" is not the name of a tensor", name);
      return edge;
    };
    for (Slot slot = 0; slot < main.num_params; ++slot) {
      const Edge edge = tensor(selection_->feeds[slot]);
      scope.given[{edge.node, edge.index}] = slot;
    }
    std::vector<Edge> roots;
    roots.reserve(selection_->fetches.size() + selection_->targets.size());
    for (const std::string& name : selection_->fetches) roots.push_back(tensor(name));
    for (const std::string& name : selection_->targets) {
      roots.push_back({.kind = Edge::Kind::Control, .node = source.edge(name).node});
    }
    emit_roots(scope, roots, main.results, main.targets);
  }

 private:
  void spend(int64_t nodes) {
    size_ += nodes;
    if (size_ > kMaxProgramNodes) {
      fail(ErrorCode::ResourceExhausted, "with its calls inlined, the graph has more than {} nodes",
           kMaxProgramNodes);
    }
  }

  static std::vector<int> dependencies(Scope& scope, int unit) {
    SourceGraph& source = *scope.source;
    std::vector<int> units;
    if (unit >= source.size()) {
      for (const auto& variable : source.frame(unit - source.size()).variables) {
        if (!scope.is_given({.node = variable.enter})) units.push_back(variable.enter);
      }
    } else if (is_op_or_ref(source[unit], "Exit")) {
      units.push_back(source.size() + source.exit(unit).frame);
    } else {
      for (const Edge& edge : source.inputs(unit)) {
        if (!scope.is_given(edge)) units.push_back(edge.node);
      }
    }
    return units;
  }

  // The units that `roots` need, each after its dependencies and otherwise in the file's order.
  static std::vector<int> ordered(Scope& scope, std::span<const Edge> roots) {
    std::map<int, std::vector<int>> needs;
    std::vector<int> pending;
    for (const Edge& root : roots) {
      if (!scope.is_given(root)) pending.push_back(root.node);
    }
    while (!pending.empty()) {
      const int unit = pending.back();
      pending.pop_back();
      if (needs.contains(unit)) continue;
      const std::vector<int>& inputs = needs[unit] = dependencies(scope, unit);
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
    std::vector<int> order;
    std::unordered_map<int, bool> finished;
    for (const auto& entry : needs) {
      std::vector<std::pair<int, size_t>> path;
      if (finished.emplace(entry.first, false).second) path.emplace_back(entry.first, 0);
      while (!path.empty()) {
        const int unit = path.back().first;
        const std::vector<int>& inputs = needs.at(unit);
        if (path.back().second == inputs.size()) {
          finished[unit] = true;
          order.push_back(unit);
          path.pop_back();
          continue;
        }
        const int input = inputs[path.back().second++];
        const auto [seen, is_new] = finished.emplace(input, false);
        if (is_new) {
          path.emplace_back(input, 0);
        } else if (!seen->second) {
          fail(
              "the graph has a cycle through node \"{}\"; a tensor inside a loop cannot be an "
              "input or an output",
              (*scope.source)[std::min(unit, input)].name);
        }
      }
    }
    return order;
  }

  void emit_roots(Scope& scope, std::span<const Edge> roots, std::vector<Slot>& results,
                  std::vector<Slot>& targets) {
    if (++depth_ > kMaxNesting) {
      fail(ErrorCode::ResourceExhausted, "calls, loops and branches are nested more than {} deep",
           kMaxNesting);
    }
    spend(1 + std::ssize(roots));
    Aliases aliases(*scope.source, [&](const Edge& edge) { return scope.is_given(edge); });
    for (int unit : ordered(scope, roots)) {
      aliases.note(unit, aliases.has_variables() ? dependencies(scope, unit) : std::vector<int>());
      Emitted emitted = unit < scope.source->size()
                            ? emit_node(scope, unit, aliases)
                            : emit_frame(scope, scope.source->frame(unit - scope.source->size()));
      scope.emitted.emplace(unit, std::move(emitted));
    }
    for (const Edge& root : roots) {
      resolve(scope, {&root, 1}, results, targets);
      if (const auto variable = aliases.stale_result(root))
        results.back() = read_again(scope, *variable, results.back());
    }
    --depth_;
  }

  // The present value of a reference variable. It is dead if `earlier`, which it replaces, is dead.
  Slot read_again(Scope& scope, int variable, Slot earlier) {
    const std::string name = scope.prefix + (*scope.source)[variable].name;
    OpNode gate = made_up("NoOp", name);
    gate.inputs = {earlier};
    OpNode read = made_up("ReadVariableOp", name);  // As it is stateful, it stays after the write.
    read.inputs = {value_of(scope, {.node = variable})};
    read.controls = {done_of(*scope.block, append(scope, std::move(gate)))};
    return output_of(*scope.block, append(scope, std::move(read)), 0);
  }

  void resolve(Scope& scope, std::span<const Edge> edges, std::vector<Slot>& values,
               std::vector<Slot>& controls) {
    for (const Edge& edge : edges) {
      if (edge.kind != Edge::Kind::Control) {
        values.push_back(value_of(scope, edge));
      } else if (!scope.is_given(edge)) {
        const Emitted& emitted = scope.emitted.at(edge.node);
        controls.push_back(emitted.node < 0 ? emitted.done : done_of(*scope.block, emitted.node));
      }
    }
  }

  Slot value_of(Scope& scope, const Edge& edge) {
    if (edge.kind == Edge::Kind::Argument) {
      require(edge.node < std::ssize(scope.arguments), "a loop uses a value that never enters it");
      return scope.arguments[edge.node];
    }
    if (scope.is_given(edge)) return scope.given.at({edge.node, Scope::position(edge)});
    const Emitted& emitted = scope.emitted.at(edge.node);
    if (emitted.node >= 0) {
      return output_of(*scope.block, emitted.node,
                       output_position(scope.block->nodes[emitted.node], edge));
    }
    size_t position = edge.index;
    if (emitted.callee != nullptr && !edge.port.empty()) {
      const auto& outputs = emitted.callee->outputs;
      position = std::ranges::find(outputs, edge.port, &formats::ArgDef::name) - outputs.begin();
    }
    require(position < emitted.values.size(), "node \"{}\" has no output {}",
            (*scope.source)[edge.node].name, position);
    return emitted.values[position];
  }

  static int64_t output_position(const OpNode& node, const Edge& edge) {
    if (edge.port.empty() || node.op == nullptr || node.op->output_defs.empty()) return edge.index;
    int64_t first = 0;
    for (const OutputDef& output : node.op->output_defs) {
      if (output.name == edge.port) return first + edge.index;
      first += output_count(*node.def, output);
    }
    fail("node \"{}\" ({}) has no output named \"{}\"", node.def->name, node.def->op, edge.port);
  }

  Slot output_of(Block& block, int node, int64_t position) {
    std::vector<Slot>& outputs = block.nodes[node].outputs;
    if (position >= std::ssize(outputs)) {
      spend(position - std::ssize(outputs));
      outputs.resize(position + 1, kNoSlot);
    }
    if (outputs[position] == kNoSlot) outputs[position] = block.num_slots++;
    return outputs[position];
  }

  static Slot done_of(Block& block, int node) {
    Slot& done = block.nodes[node].done;
    if (done == kNoSlot) done = block.num_slots++;
    return done;
  }

  int append(Scope& scope, OpNode node) {
    spend(1 + std::ssize(node.inputs) / 8);
    node.serial = static_cast<int>(size_);
    if (!node.origin) {
      node.origin = std::make_shared<const ir::Origin>(
          ir::Origin{scope.prefix + node.def->name, node.def->op});
    }
    node.is_stateful = node.op != nullptr && node.op->is_stateful;
    if (numbers_ != nullptr && !node.def->name.empty())
      node.serial = numbers_->of(scope.path + node.def->name);
    if (scope.gate != kNoSlot) node.controls.push_back(scope.gate);
    scope.block->nodes.push_back(std::move(node));
    return static_cast<int>(scope.block->nodes.size()) - 1;
  }

  // The path of what lies inside one part of a call, a loop or a branch.
  std::string path_in(const Scope& scope, std::string_view owner, size_t part) const {
    return numbers_ == nullptr ? "" : fmt::format("{}{}:{} ", scope.path, owner, part);
  }

  // A node that the file does not have.
  OpNode made_up(std::string_view op, const std::string& name) {
    const NodeDef*& def = made_up_[op];
    if (def == nullptr) def = &program_->own_defs.emplace_back(NodeDef{.op = std::string(op)});
    return {.def = def,
            .op = op_table().find(op),
            .origin = std::make_shared<const ir::Origin>(ir::Origin{name, def->op})};
  }

  // The node with the caller's attributes in place of its placeholders.
  const NodeDef& instantiated(const Scope& scope, const NodeDef& def) {
    const auto is_open = [](const auto& attr) { return !attr.second.placeholder.empty(); };
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): `def` belongs to the graph.
    if (std::ranges::none_of(def.attrs, is_open)) return def;
    NodeDef& copy = program_->own_defs.emplace_back(def);
    for (auto& [name, attr] : copy.attrs) {
      if (attr.placeholder.empty()) continue;
      require(scope.attrs && scope.attrs->contains(attr.placeholder),
              "node \"{}\" needs its caller's attribute \"{}\"", def.name, attr.placeholder);
      attr = scope.attrs->at(attr.placeholder);
    }
    return copy;
  }

  const OpDef* find_op(const NodeDef& def) {
    const std::optional<Fallback>& fallback = selection_->fallback;
    const bool forced = fallback && std::ranges::count(fallback->ops, def.op) > 0;
    if (!forced) {
      if (const OpDef* op = variant_op(def)) return op;
      if (selection_->saves_only && is_save_op(def.op)) return &save_op();
      if (const OpDef* op = op_table().find(def.op)) return op;
      if (const OpDef* op = numbers_ == nullptr ? nullptr : file_op(def.op)) return op;
    }
    if (!fallback || (writes_files(def.op) && !selection_->may_write_files)) return nullptr;
    const OpDef*& op = fallback_ops_[&def];
    if (op == nullptr) {
      op = &program_->own_ops.emplace_back(fallback_op(def, *program_->graph, *fallback));
    }
    return op;
  }

  Emitted emit_node(Scope& scope, int unit, const Aliases& aliases) {
    SourceGraph& source = *scope.source;
    const NodeDef& def = instantiated(scope, source[unit]);
    OpNode node{.def = &def};
    if (is_op_or_ref(def, "Exit")) {
      const SourceGraph::Exit exit = source.exit(unit);
      const int loop = scope.emitted.at(source.size() + exit.frame).node;
      node.inputs = {output_of(*scope.block, loop, exit.variable)};
    } else {
      for (const Edge& input : source.inputs(unit)) {
        resolve(scope, {&input, 1}, node.inputs, node.controls);
        if (const auto variable = aliases.stale_input(unit, input))
          node.inputs.back() = read_again(scope, *variable, node.inputs.back());
      }
    }

    const std::string_view op = def.op;
    // BatchFunction would join the calls of several threads, which changes no result.
    if (op == "PartitionedCall" || op == "StatefulPartitionedCall" || op == "BatchFunction") {
      return inline_call(scope, node, function_attr(def, "f")[0]);
    }
    if (program_->graph->functions.contains(op)) {
      const FunctionRef function{def.op, std::make_shared<const formats::Attrs>(def.attrs)};
      Emitted emitted = inline_call(scope, node, function);
      emitted.callee = &program_->graph->functions.find(op)->second;
      return emitted;
    }
    std::vector<FunctionRef> bodies;
    if (op == "While" || op == "StatelessWhile") {
      node.kind = OpNode::Kind::Loop;
      bodies = {function_attr(def, "cond")[0], function_attr(def, "body")[0]};
    } else if (op == "If" || op == "StatelessIf") {
      node.kind = OpNode::Kind::If;
      bodies = {function_attr(def, "else_branch")[0], function_attr(def, "then_branch")[0]};
    } else if (op == "Case" || op == "StatelessCase") {
      node.kind = OpNode::Kind::Case;
      bodies = function_attr(def, "branches");
      // The branches for other devices may hold ops that no CPU runs.
      if (const NodeDef* device = device_selector(source, unit)) {
        node.inputs.erase(node.inputs.begin());
        const size_t chosen = std::min<size_t>(cpu_device_index(*device), bodies.size() - 1);
        return inline_call(scope, node, bodies[chosen]);
      }
    } else if (is_op_or_ref(def, "Merge")) {
      node.kind = OpNode::Kind::Merge;
    }
    node.op = bodies.empty() ? find_op(def) : op_table().find(op);
    if (!bodies.empty()) add_bodies(scope, node, bodies);
    return {.node = append(scope, std::move(node))};
  }

  static const NodeDef* device_selector(SourceGraph& source, int unit) {
    const std::vector<Edge>& inputs = source.inputs(unit);
    if (inputs.empty() || inputs[0].kind != Edge::Kind::Data) return nullptr;
    const NodeDef& selector = source[inputs[0].node];
    return selector.op == "DeviceIndex" ? &selector : nullptr;
  }

  void add_bodies(const Scope& scope, OpNode& node, const std::vector<FunctionRef>& functions) {
    const NodeDef& def = *node.def;
    const bool is_loop = node.kind == OpNode::Kind::Loop;
    require(is_loop || !node.inputs.empty(), "node \"{}\" ({}) has no inputs", def.name, def.op);
    for (const FunctionRef& function : functions) {
      Block& body = node.bodies.emplace_back(block_with_params(node.inputs.size() - !is_loop));
      emit_function({.block = &body,
                     .prefix = scope.prefix,
                     .path = path_in(scope, def.name, node.bodies.size()),
                     .arguments = params_of(body)},
                    def, function, body.results, body.targets);
    }
    const auto gives = [&](size_t count) {
      return [count](const Block& body) { return body.results.size() == count; };
    };
    require(is_loop ? gives(1)(node.bodies[0]) && gives(node.inputs.size())(node.bodies[1])
                    : std::ranges::all_of(node.bodies, gives(node.bodies[0].results.size())),
            "the functions of node \"{}\" ({}) give the wrong number of results", def.name, def.op);
  }

  // Emits a function's body into the block of `scope`, which lacks only the function's own parts.
  void emit_function(Scope scope, const NodeDef& caller, const FunctionRef& reference,
                     std::vector<Slot>& results, std::vector<Slot>& targets) {
    const formats::FunctionDef& function = library_.resolve(reference.name);
    require(function.inputs.size() == scope.arguments.size(),
            "node \"{}\" passes {} arguments to \"{}\", which takes {}", caller.name,
            scope.arguments.size(), function.name, function.inputs.size());
    if (!active_.insert(&function).second) {
      fail(ErrorCode::Unimplemented, "function \"{}\" calls itself, which headrace cannot run",
           function.name);
    }
    SourceGraph& source = sources_.try_emplace(&function, function.nodes, &function).first->second;
    scope.source = &source;
    scope.attrs = reference.attrs;
    // Names such as PartitionedCall_3 say nothing, and a body's nodes often bear the loop's name.
    const bool says_more = caller.name.find("PartitionedCall") == std::string::npos &&
                           !function.nodes.empty() &&
                           !function.nodes.back().name.starts_with(caller.name + "/");
    if (says_more) scope.prefix += caller.name + "/";

    std::vector<Edge> roots;
    for (const formats::ArgDef& output : function.outputs) {
      const auto found = function.ret.find(output.name);
      require(found != function.ret.end() && !found->second.starts_with('^'),
              "function \"{}\" does not set its result \"{}\"", function.name, output.name);
      roots.push_back(source.edge(found->second));
    }
    for (const auto& [name, target] : function.control_ret) {
      const Edge edge = source.edge("^" + target);
      if (edge.kind == Edge::Kind::Control) roots.push_back(edge);
    }
    // Functions from before control results run all their writes and assertions.
    for (int node = 0; function.control_ret.empty() && node < source.size(); ++node) {
      const OpDef* op = op_table().find(source[node].op);
      if (op != nullptr && (!op->written_inputs.empty() || source[node].op == "Assert")) {
        roots.push_back({.kind = Edge::Kind::Control, .node = node});
      }
    }
    if (function.control_ret.empty()) spend(source.size() / 8);
    emit_roots(scope, roots, results, targets);
    active_.erase(&function);
  }

  Emitted inline_call(Scope& scope, const OpNode& call, const FunctionRef& function) {
    Block& block = *scope.block;
    const std::string name = scope.prefix + call.def->name;
    Scope inner{.block = &block,
                .prefix = scope.prefix,
                .path = path_in(scope, call.def->name, 0),
                .arguments = call.inputs,
                .gate = scope.gate};
    OpNode done = made_up("NoOp", name);
    done.controls = call.controls;
    if (scope.source->has_switches()) {
      OpNode gate = done;
      gate.inputs = call.inputs;
      inner.gate = done_of(block, append(scope, std::move(gate)));
      done.controls = {inner.gate};
    }
    Emitted emitted;
    emit_function(std::move(inner), *call.def, function, emitted.values, done.controls);
    const bool must_wait = !done.controls.empty();
    emitted.done = done_of(block, append(scope, std::move(done)));
    if (!must_wait) return emitted;
    for (Slot& value : emitted.values) {
      OpNode result = made_up("Identity", name);
      result.inputs = {value};
      result.controls = {emitted.done};
      value = output_of(block, append(scope, std::move(result)), 0);
    }
    return emitted;
  }

  Emitted emit_frame(Scope& scope, const Frame& frame) {
    OpNode loop = made_up("While", scope.prefix + std::string(frame.name));
    loop.kind = OpNode::Kind::Loop;
    loop.bodies.assign(2, block_with_params(frame.variables.size()));
    Scope inner{.source = scope.source, .prefix = scope.prefix, .attrs = scope.attrs};
    std::vector<Edge> next_values;
    for (Slot slot = 0; slot < std::ssize(frame.variables); ++slot) {
      const Frame::Variable& variable = frame.variables[slot];
      loop.inputs.push_back(value_of(scope, {.node = variable.enter}));
      inner.given[{variable.merge < 0 ? variable.enter : variable.merge, 0}] = slot;
      for (int node : variable.switches) inner.given[{node, 1}] = slot;
      next_values.push_back({.node = variable.merge < 0 ? variable.enter : variable.next});
    }
    const std::array<std::vector<Edge>, 2> roots = {{{{.node = frame.condition}}, next_values}};
    for (size_t i = 0; i < roots.size(); ++i) {
      Scope part = inner;
      part.block = &loop.bodies[i];
      part.path = path_in(scope, frame.name, i);
      emit_roots(part, roots[i], part.block->results, part.block->targets);
    }
    return {.node = append(scope, std::move(loop))};
  }

  Program* program_;
  const Selection* selection_;
  NodeNumbers* numbers_;
  Library library_;
  std::map<const formats::FunctionDef*, SourceGraph> sources_;
  std::unordered_set<const formats::FunctionDef*> active_;
  std::map<std::string_view, const NodeDef*> made_up_;
  std::unordered_map<const NodeDef*, const OpDef*> fallback_ops_;
  int64_t size_ = 0;
  int depth_ = 0;
};

std::unique_ptr<Program> make_program(std::shared_ptr<const formats::GraphDef> graph,
                                      const Selection& selection, NodeNumbers* numbers) {
  auto program = std::make_unique<Program>();
  program->graph = std::move(graph);
  Flattener(*program, selection, numbers).run();
  prune(*program, selection.saves_only);
  return program;
}

}  // namespace

std::unique_ptr<Program> flatten(std::shared_ptr<const formats::GraphDef> graph,
                                 const Selection& selection) {
  return make_program(std::move(graph), selection, nullptr);
}

std::unique_ptr<Program> flatten_for_session(std::shared_ptr<const formats::GraphDef> graph,
                                             const Selection& selection, NodeNumbers& numbers) {
  return make_program(std::move(graph), selection, &numbers);
}

}  // namespace headrace::lower
