// Walks from the results to the parameters, knowing at each node how its users will read it. A node
// is computed in its users' kernels if that repeats no work; otherwise it is stored.
//
//   before:  a = x + 1;  b = exp(a);  c = sum(b, -1)       three kernels, two temporaries
//   after:   for each row: c[row] = sum(exp(x[row] + 1))   one kernel
//
// Precondition: none. Generated nodes are pure and cannot fail, so computing one again, or at
// another time, gives the same value. Only the order of a sum can change. A node whose input may
// be empty joins a kernel only if that kernel is then skipped.

#include "passes/fusion/fuse.h"

#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/updates.h"

namespace headrace::passes {
namespace {

using ir::Group;
using ir::Id;
using ir::Node;
using ir::Prim;
using Kind = Group::Kind;

// Lower numbers name the paths by which a kernel reads its own roots.
constexpr uint64_t kFirstMovedPath = 3;

/// One way in which a kernel reads a node.
struct Access {
  int group;
  /// Identifies the mapping from the kernel's loops to the node's elements. Zero means row-major
  /// order, under which work on a row can be done once, ahead of the loop over the row.
  uint64_t path = 0;
  /// How many elements are asked for, repeats included.
  double count = 0;
  /// Whether the elements must come from memory, at most through views, however few they are.
  bool needs_storage = false;
  /// The Reduce in whose loop this happens, or -1.
  Id loop = -1;
  /// Whether each element is read at the position of the kernel's output.
  bool in_step = false;
  /// Whether this is an operand of a Dot, which is addressed but never computed.
  bool operand = false;
  /// Whether neighbouring elements are read far apart in time, as through a transpose.
  bool is_scattered = false;
  int depth = 0;
};

bool is_addressing(const Node& node) {
  return node.prim == Prim::Reshape || node.prim == Prim::View || node.prim == Prim::DynamicSlice;
}

class Fuser {
 public:
  explicit Fuser(const ir::Graph& graph)
      : graph_(graph),
        live_(ir::live_nodes(graph)),
        accesses_(graph.size()),
        pinned_(graph.size()),
        last_dot_(graph.size()),
        last_reduce_(graph.size()),
        results_(graph.size()),
        users_(graph.size()),
        shadows_(graph.size()),
        first_update_(graph.size(), graph.size()) {}

  std::vector<Group> run() {
    for (Id id = 0; id < graph_.size(); ++id) {
      classify(id);
      for (Id input : graph_[id].inputs) users_[input] += live_[id] ? 1 : 0;
      if (!live_[id]) continue;
      for (Id base : updated_by(graph_, graph_[id]))
        first_update_[base] = std::min(first_update_[base], id);
    }
    for (Id id : graph_.results()) pin(id);
    for (Id id = graph_.size(); id-- > 0;) {
      if (live_[id]) place(id);
    }
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  // Finds the elementwise work that could be the epilogue of a Dot. A value for each row, such as
  // the scale of its activations, is no obstacle if it is known before the Dot.
  void classify(Id id) {
    const Node& node = graph_[id];
    last_dot_[id] = node.prim == Prim::Dot ? id : -1;
    last_reduce_[id] = node.prim == Prim::Reduce ? id : -1;
    if (node.prim != Prim::Map && !is_addressing(node)) return;
    Id row_value = -1;
    for (Id input : node.inputs) {
      last_reduce_[id] = std::max(last_reduce_[id], last_reduce_[input]);
      if (node.prim != Prim::View) last_dot_[id] = std::max(last_dot_[id], last_dot_[input]);
      if (graph_[ir::source_of(graph_, input)].typical_size() < node.typical_size())
        row_value = std::max(row_value, last_reduce_[input]);
    }
    if (row_value > last_dot_[id]) last_dot_[id] = -1;
  }

  bool is_after_dot(Id id) const { return last_dot_[id] >= 0; }
  bool is_after_reduce(Id id) const { return last_reduce_[id] >= 0; }

  void pin(Id id) { pinned_[ir::storage_of(graph_, id)] = true; }

  void read(Id id, const Access& access) {
    for (Access& other : accesses_[id]) {
      if (other.group != access.group || other.path != access.path || other.loop != access.loop)
        continue;
      other.in_step = other.in_step && access.in_step;
      other.count = std::max(other.count, access.count);
      other.is_scattered = other.is_scattered || access.is_scattered;
      other.needs_storage = other.needs_storage || access.needs_storage;
      return;
    }
    accesses_[id].push_back(access);
  }

  /// `access` passed through a node that reorders elements.
  Access moved(Access access, Id through, size_t input = 0) {
    const std::tuple key(access.path, through, input);
    access.path = paths_.try_emplace(key, kFirstMovedPath + paths_.size()).first->second;
    access.in_step = false;
    return access;
  }

  /// A read that must find its elements in memory, such as that of an offset.
  static Access from_memory(const Access& access) {
    return {.group = access.group, .path = 1, .needs_storage = true};
  }

  bool needs_library(const Node& node) const {
    if (!ir::is_tensor_op(node.prim) || node.prim == Prim::Conv ||
        !ir::is_generated(node.type.dtype))
      return true;
    return std::ranges::any_of(node.inputs,
                               [&](Id id) { return !ir::is_generated(graph_[id].type.dtype); });
  }

  void place(Id id) {
    const Node& node = graph_[id];
    if (node.count.is(0)) {
      if (node.prim == Prim::Result) results_[node.inputs[0]].push_back(id);
      store(id);
    } else if (node.prim == Prim::Reshape) {
      for (const Access& access : accesses_[id]) read(node.inputs[0], access);
    } else if (node.prim == Prim::Param || node.prim == Prim::Constant) {
      if (node.prim == Prim::Param || !node.count.is(1)) store(id);
    } else if (node.prim == Prim::Result) {
      store(id);
      results_[node.inputs[0]].push_back(id);
    } else if (needs_library(node)) {
      start_library(id);
    } else if (node.prim == Prim::Dot) {
      place_dot(id);
    } else if (is_shadow(id) || can_inline(id)) {
      compute_in_users(id);
    } else {
      start_kernel(id);
    }
    accesses_[id] = {};
  }

  void store(Id id) {
    for (const Access& access : accesses_[id]) {
      Group& user = groups_[access.group];
      const bool in_step = access.in_step || (graph_[id].count.is(1) && user.kind == Kind::Loop &&
                                              graph_[user.anchor].count.is(1));
      if (user.inputs.empty() || user.inputs.back().node != id) user.inputs.push_back({id, true});
      user.inputs.back().in_step = user.inputs.back().in_step && in_step;
    }
  }

  int start(Kind kind, Id id) {
    store(id);
    groups_.push_back({.kind = kind, .anchor = id, .outputs = {id}, .members = {id}});
    reduces_.push_back(false);
    const Node& node = graph_[id];
    if (node.prim != Prim::Concat) groups_.back().presence = ir::input_presence(graph_, node);
    // A padding of nothing is filled in from memory.
    if (node.prim == Prim::Pad && !groups_.back().presence.is(1)) pin(node.inputs[1]);
    return static_cast<int>(groups_.size() - 1);
  }

  void start_library(Id id) {
    Group& group = groups_[start(Kind::Library, id)];
    if (!ir::is_tensor_op(graph_[id].prim)) group.outputs = results_[id];
    for (Id input : graph_[id].inputs) {
      pin(input);
      group.inputs.push_back({ir::storage_of(graph_, input), false});
    }
  }

  void start_kernel(Id id) {
    const Node& node = graph_[id];
    const auto whole = [&](int group, Id input, uint64_t path) {
      return Access{
          .group = group, .path = path, .count = static_cast<double>(graph_[input].typical_size())};
    };
    if (node.prim == Prim::DynamicUpdate || node.prim == Prim::Scatter) {
      const int group = start(node.prim == Prim::Scatter ? Kind::Scatter : Kind::Update, id);
      pin(node.inputs[0]);
      // Computed operands are stored, since they often read the tensor that is being overwritten.
      for (int i : {1, 2}) read(node.inputs[i], from_memory({.group = group}));
    } else if (node.prim == Prim::Concat) {
      const auto alike = [&](Id part) { return graph_[part].type == graph_[node.inputs[0]].type; };
      if (node.inputs.size() > KernelLimits::kStackedParts ||
          !std::ranges::all_of(node.inputs, alike))
        return start_library(id);
      const int group = start(Kind::Stack, id);
      for (Id part : node.inputs) read(part, whole(group, part, 1));
    } else {
      Access access = whole(start(Kind::Loop, id), id, 0);
      access.in_step = true;
      read_inputs(id, access);
    }
  }

  /// Whether a group is skipped whenever one of the node's inputs is empty.
  bool is_skipped_without(const Group& group, const Node& node) const {
    const Extent presence = ir::input_presence(graph_, node);
    return presence.is(1) ||
           exact_quotient(graph_[group.anchor].count * group.presence, presence).has_value();
  }

  /// Whether a product's left operand is a large transposed matrix. Read in place, it takes another
  /// cache line at each step of the depth, and does so again for every few columns of the result.
  bool repays_transposing(const Node& dot) const {
    const Node& left = graph_[dot.inputs[0]];
    if (left.prim != Prim::View) return false;
    const Node& source = graph_[left.inputs[0]];
    const Extents& shape = left.type.shape;
    return left.view().axis[1] + 1 == std::ssize(source.type.shape) &&
           left.count.is(source.count) &&
           CostModel::favours_transposing(shape[1].typical() * shape[2].typical(),
                                          dot.type.shape[2].typical());
  }

  void place_dot(Id id) {
    if (repays_transposing(graph_[id])) pin(graph_[id].inputs[0]);
    const std::vector<Access>& accesses = accesses_[id];
    int group = accesses.empty() ? -1 : accesses[0].group;
    const bool has_epilogue = !pinned_[id] && accesses.size() == 1 && accesses[0].in_step &&
                              groups_[group].kind == Kind::Loop && !reduces_[group] &&
                              is_skipped_without(groups_[group], graph_[id]);
    if (has_epilogue) {
      groups_[group].kind = Kind::Dot;
      groups_[group].anchor = id;
      groups_[group].members.push_back(id);
    } else {
      group = start(Kind::Dot, id);
    }
    for (Id input : graph_[id].inputs)
      read(input, {.group = group, .path = 2, .needs_storage = true, .operand = true});
  }

  /// Whether the node is a step or two from one tensor that others read as well. Reading that
  /// tensor again is cheaper than writing a second one.
  bool is_shadow(Id id) {
    const std::vector<Access>& accesses = accesses_[id];
    const auto is_bounded = [&](const Access& access) {
      return !access.needs_storage && access.depth < KernelLimits::kDepth &&
             access.count <= 3 * static_cast<double>(graph_[id].typical_size());
    };
    if (pinned_[id] || accesses.size() > KernelLimits::kCopies ||
        !std::ranges::all_of(accesses, is_bounded))
      return false;
    if (shadows_[id] || CostModel::keeps_row(graph_[id].typical_size() + 1)) return shadows_[id];
    std::vector<Id> steps = {id};
    Id source = -1;
    int reads = 0;
    for (size_t i = 0; i < steps.size(); ++i) {
      const Node& step = graph_[steps[i]];
      if (step.prim != Prim::Map || ir::cost_of(step.fn) > 2 || steps.size() > 2) return false;
      for (Id input : step.inputs) {
        if (graph_[ir::source_of(graph_, input)].count.is(1)) continue;
        if (users_[input] == 1) {
          steps.push_back(input);
        } else if (source >= 0 && source != input) {
          return false;
        } else {
          source = input;
          ++reads;
        }
      }
    }
    if (source < 0 || users_[source] <= reads ||
        size_of(graph_[source].type.dtype) > size_of(graph_[id].type.dtype))
      return false;
    for (Id step : steps) shadows_[step] = true;
    return true;
  }

  bool can_inline(Id id) const {
    const Node& node = graph_[id];
    const std::vector<Access>& accesses = accesses_[id];
    if (pinned_[id] || node.prim == Prim::DynamicUpdate || node.prim == Prim::Scatter) return false;
    const auto any = [&](auto test) { return std::ranges::any_of(accesses, test); };
    if (any([](const Access& access) { return access.depth > KernelLimits::kDepth; })) return false;
    if (is_better_drawn_once(id) || is_read_past_update(id)) return false;
    if (is_addressing(node) || node.prim == Prim::Iota || node.prim == Prim::Size) return true;
    if (any([&](const Access& access) {
          return access.operand || !is_skipped_without(groups_[access.group], node);
        }))
      return false;
    if (node.prim == Prim::Pad)
      return std::ranges::all_of(
          accesses, [&](const Access& access) { return access.group == accesses[0].group; });
    if (node.prim == Prim::Concat && !is_cheap_concat(node)) return false;
    if (accesses.size() > KernelLimits::kCopies) return false;
    if (any([](const Access& access) { return access.needs_storage; })) return false;

    // Passes over one row by several loops of a kernel count as one: the row stays in cache.
    double count = 0;
    for (size_t i = 0; i < accesses.size(); ++i) {
      const Access& access = accesses[i];
      const Group& group = groups_[access.group];
      // Draws end a chain, and to store them might be to draw far more than the kernel reads.
      const bool is_full =
          group.kind != Kind::Stack && group.members.size() >= KernelLimits::kMembers;
      if (is_full && node.prim != Prim::Random) return false;
      if (node.prim == Prim::Reduce) {
        // Inside another reduction, a large one would lose its threads.
        const bool nested =
            access.loop >= 0 && CostModel::needs_own_threads(graph_[node.inputs[0]].typical_size());
        if (nested || group.kind == Kind::Dot) return false;
      }
      const auto same_rows = [&](const Access& other) {
        return other.group == access.group && other.path == access.path;
      };
      if (std::any_of(accesses.begin(), accesses.begin() + static_cast<ptrdiff_t>(i), same_rows)) {
        if (is_after_dot(id)) return false;
      } else {
        count += access.count;
      }
    }
    return count <= static_cast<double>(node.typical_size()) &&
           (!is_after_dot(id) || suits_epilogue(id));
  }

  /// Whether work on a Dot's result still ends up in its epilogue if its users compute it.
  bool suits_epilogue(Id id) const {
    const std::vector<Access>& accesses = accesses_[id];
    return accesses.size() == 1 && accesses[0].in_step && !reduces_[accesses[0].group];
  }

  /// Whether a node is a slice of random numbers that need not be stored whole.
  bool is_tile_of_draws(const Node& node) const {
    if (node.prim != Prim::DynamicSlice && node.prim != Prim::View) return false;
    Id source = node.inputs[0];
    if (node.prim == Prim::View &&
        (users_[source] > 1 || node.typical_size() >= graph_[source].typical_size()))
      return false;
    while (is_addressing(graph_[source]) && !pinned_[source]) source = graph_[source].inputs[0];
    const Node& draws = graph_[source];
    return !pinned_[source] &&
           (draws.prim == Prim::Random ||
            (draws.prim == Prim::Concat && users_[source] == 1 && is_cheap_concat(draws)));
  }

  /// Whether draws, or a slice of them, are stored because their users would draw them several
  /// times, or one by one, or would have all that they are cut from stored instead.
  bool is_better_drawn_once(Id id) const {
    const Node& node = graph_[id];
    const bool is_tile = is_tile_of_draws(node);
    if (!is_tile && node.prim != Prim::Random) return false;
    double count = 0;
    double scattered = 0;
    for (const Access& access : accesses_[id]) {
      if (access.needs_storage) return true;
      count += access.count;
      scattered += access.is_scattered ? access.count : 0;
    }
    return (is_tile && count > static_cast<double>(node.typical_size())) ||
           CostModel::favours_storing_draws(scattered, node.typical_size());
  }

  /// Whether a node is a small part of a tensor, and is used during or after an update of that
  /// tensor. Unless the part is stored beforehand, the update must work on a copy of the whole.
  bool is_read_past_update(Id id) const {
    const Node& node = graph_[id];
    if (node.prim != Prim::DynamicSlice && node.prim != Prim::Gather && node.prim != Prim::View)
      return false;
    const Id source = ir::storage_of(graph_, node.inputs[0]);
    const Id update = first_update_[source];
    const auto is_late = [&](const Access& access) {
      return groups_[access.group].anchor >= update;
    };
    return id < update && std::ranges::any_of(accesses_[id], is_late) &&
           CostModel::is_small_part(node.typical_size(), graph_[source].typical_size());
  }

  /// An inlined Concat computes every part at each position, and keeps one.
  bool is_cheap_concat(const Node& node) const {
    const auto is_drawn = [&](Id part) {
      while (!graph_[part].inputs.empty() && ir::is_pointwise(graph_[part].prim))
        part = graph_[part].inputs[0];
      return graph_[part].prim == Prim::Random;
    };
    return node.inputs.size() <= 4 &&
           (CostModel::is_tiny(node.typical_size()) || std::ranges::all_of(node.inputs, is_drawn));
  }

  void compute_in_users(Id id) {
    for (Access access : accesses_[id]) {
      std::vector<Id>& members = groups_[access.group].members;
      if (members.back() != id && !is_addressing(graph_[id])) members.push_back(id);
      ++access.depth;
      read_inputs(id, access);
    }
  }

  void read_through_view(Id id, Access access) {
    const Node& node = graph_[id];
    const ir::Strided view = ir::strided_of(graph_, node);
    const Extent& source = graph_[node.inputs[0]].count;
    const bool repeats_rows = view.strides.is({1, 0}) && view.extents[0].is(source);
    const bool repeats_scalar = source.is(1) && is_after_reduce(id);
    if (access.path != 0 || groups_[access.group].kind != Kind::Loop ||
        !(repeats_rows || repeats_scalar) || !CostModel::keeps_row(view.extents.back().typical()) ||
        !is_after_reduce(id)) {
      access.is_scattered |=
          view.extents.size() > 1 && !CostModel::is_long_run(view.extents.back().typical());
      access.is_scattered |= !view.strides.empty() && view.strides.back().typical() > 1;
      return read(node.inputs[0], moved(access, id));
    }
    Group& group = groups_[access.group];
    const std::optional<Extent> row = exact_quotient(graph_[group.anchor].count, source);
    if (row && row->typical() > group.row_length.typical()) group.row_length = *row;
    access.count = static_cast<double>(source.typical());
    access.in_step = false;
    access.loop = -1;
    read(node.inputs[0], access);
  }

  /// Whether a slice that is read once takes a tile out of an open tensor. The tensor's typical
  /// size may be less than the tile's, but to store it would compute all of it for each tile.
  bool reads_small_share(const Node& slice, const Access& access) const {
    const Node& source = graph_[slice.inputs[0]];
    if (slice.prim != Prim::DynamicSlice || source.type.shape[slice.axis()].is_fixed())
      return false;
    return slice.type.shape[slice.axis()].is_fixed() &&
           access.count <= static_cast<double>(slice.typical_size());
  }

  void read_inputs(Id id, Access access) {
    const Node& node = graph_[id];
    switch (node.prim) {
      case Prim::Map:
        for (Id input : node.inputs) read(input, access);
        break;
      case Prim::View: read_through_view(id, access); break;
      case Prim::Reduce: {
        const int64_t extent = (graph_[node.inputs[0]].count / node.count).typical();
        reduces_[access.group] = true;
        access.count *= static_cast<double>(extent);
        access.loop = id;
        access.in_step = false;
        read(node.inputs[0], access);
        break;
      }
      case Prim::Pad:
      case Prim::DynamicSlice:
        if (reads_small_share(node, access)) access.count = 1;
        read(node.inputs[0], moved(access, id));
        read(node.inputs[1], from_memory(access));
        break;
      case Prim::Gather: {
        // To reduce only what is picked saves nothing if there are as many picks as elements.
        Access picked = moved(access, id, 0);
        picked.needs_storage |= is_after_reduce(node.inputs[0]) &&
                                node.typical_size() >= graph_[node.inputs[0]].typical_size();
        read(node.inputs[0], picked);
        read(node.inputs[1], moved(access, id, 1));
        break;
      }
      case Prim::Random:
        for (Id input : node.inputs) read(input, from_memory(access));
        break;
      default:
        for (size_t i = 0; i < node.inputs.size(); ++i) read(node.inputs[i], moved(access, id, i));
    }
  }

  const ir::Graph& graph_;
  std::vector<bool> live_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<bool> pinned_;  ///< Must have a buffer.
  /// For each node, the last Dot and the last Reduce from which elementwise work leads to it, or
  /// -1.
  std::vector<Id> last_dot_;
  std::vector<Id> last_reduce_;
  std::vector<std::vector<Id>> results_;
  std::vector<int> users_;
  std::vector<bool> shadows_;
  std::vector<Id> first_update_;  ///< For each node, the first that may overwrite it.
  std::map<std::tuple<uint64_t, Id, size_t>, uint64_t> paths_;
  std::vector<Group> groups_;
  std::vector<bool> reduces_;  ///< For each group.
};

}  // namespace

std::vector<Group> fuse(const ir::Graph& graph) {
  std::vector<Group> groups = Fuser(graph).run();
  if (std::ranges::any_of(groups, [](const Group& group) { return group.members.size() > 1; }))
    log_firing("fuse");
  const size_t count = groups.size();
  groups = merge_groups(graph, std::move(groups));
  if (groups.size() < count) log_firing("merge_groups");
  return groups;
}

}  // namespace headrace::passes
