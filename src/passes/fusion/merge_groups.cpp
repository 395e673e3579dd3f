// Joins kernels that walk the same positions into one kernel with several outputs.
//
//   before:  for i: m[i] = 0.9 * m[i] + g[i]     for i: w[i] -= m[i]
//   after:   for i: { m[i] = 0.9 * m[i] + g[i];  w[i] -= m[i] }
//
// Precondition: the later kernel reads the earlier one's outputs only at its own position. A
// group's level is one more than that of any group that it reads. A group may move down into a
// group of its size if all its other sources are lower still, so merging never makes a cycle.

#include <algorithm>
#include <map>

#include "passes/cost_model.h"
#include "passes/fusion/fuse.h"
#include "passes/updates.h"

namespace headrace::passes {
namespace {

using ir::Group;
using ir::Id;
using ir::Prim;
using Kind = Group::Kind;

bool overwrites_input(const Group& group) {
  return group.kind == Kind::Update || group.kind == Kind::Scatter;
}

class Merger {
 public:
  explicit Merger(const ir::Graph& graph)
      : graph_(graph), producer_(graph.size(), -1), last_read_(graph.size()) {}

  void add(Group group) {
    int level = 0;
    for (Id source : sources_of(group)) {
      if (producer_[source] >= 0) level = std::max(level, levels_[producer_[source]] + 1);
    }
    const ir::Node& anchor = graph_[group.anchor];
    // An update follows the earlier readers of its tensor, so that it can take over the buffer.
    for (Id base : updated_by(graph_, anchor)) level = std::max(level, last_read_[base]);
    if (anchor.effect) last_effect_ = level = std::max(level, last_effect_ + 1);
    if (anchor.own_definition() >= 0) definition_levels_[anchor.own_definition()] = level;
    level = std::max(level, anchor.effect ? 0 : first_level_with_sizes(group));
    for (Id source : sources_of(group)) last_read_[source] = std::max(last_read_[source], level);
    if (group.kind == Kind::Loop && group.row_length.is(1) && group.presence.is(1)) {
      if (const int host = find_host(group, level); host >= 0) return absorb(host, group);
    }
    const int index = static_cast<int>(groups_.size());
    for (Id output : group.outputs) producer_[output] = index;
    if (group.kind == Kind::Loop) latest_[level][size_of(group)] = index;
    groups_.push_back(std::move(group));
    levels_.push_back(level);
  }

  std::vector<Group> finish() {
    std::vector<int> order;
    for (int index = 0; index < std::ssize(groups_); ++index) {
      if (!groups_[index].members.empty()) order.push_back(index);
    }
    std::vector<bool> needed(graph_.size());
    for (Id id : graph_.results()) needed[ir::storage_of(graph_, id)] = true;
    for (int index : order) {
      for (Id source : sources_of(groups_[index])) needed[source] = true;
    }

    std::ranges::sort(order, {}, [&](int index) { return std::pair(levels_[index], index); });
    std::vector<Group> sorted;
    for (int index : order) {
      Group& group = sorted.emplace_back(std::move(groups_[index]));
      if (group.outputs.size() > 1 && group.kind != Kind::Library) {
        std::erase_if(group.outputs, [&](Id id) { return !needed[id]; });
      }
    }
    return sorted;
  }

 private:
  const Extent& size_of(const Group& group) const { return graph_[group.anchor].count; }

  /// The lowest level at which the sizes that a group needs have been found.
  int first_level_with_sizes(const Group& group) const {
    const auto found = definition_levels_.find(ir::definition_of(graph_, group));
    return found == definition_levels_.end() ? 0 : found->second + 1;
  }

  std::vector<Id> sources_of(const Group& group) const {
    std::vector<Id> sources;
    sources.reserve(group.inputs.size() + 1);
    for (const Group::Input& input : group.inputs) sources.push_back(input.node);
    if (overwrites_input(group))
      sources.push_back(ir::storage_of(graph_, graph_[group.anchor].inputs[0]));
    return sources;
  }

  bool reduces(const Group& group) const {
    return std::ranges::any_of(group.members,
                               [&](Id id) { return graph_[id].prim == Prim::Reduce; });
  }

  bool fits(const Group& host, const Group& guest) const {
    return (host.kind == Kind::Loop || host.kind == Kind::Dot) && host.presence.is(1) &&
           guest.presence.is(1) && size_of(host).is(size_of(guest)) &&
           host.members.size() + guest.members.size() <= KernelLimits::kMergedMembers &&
           host.outputs.size() < KernelLimits::kOutputs &&
           (!reduces(guest) || (size_of(guest).is(1) && host.kind == Kind::Loop));
  }

  // The groups just beneath `group` are independent of each other, so they can be joined as well.
  int join_sources(const Group& group, int level) {
    if (first_level_with_sizes(group) >= level) return -1;
    std::vector<int> sources;
    for (const Group::Input& input : group.inputs) {
      const int producer = producer_[input.node];
      if (producer < 0 || levels_[producer] != level - 1) continue;
      if (!input.in_step) return -1;
      if (std::ranges::count(sources, producer) == 0) sources.push_back(producer);
    }
    const auto is_plain_loop = [&](int index) {
      const Group& source = groups_[index];
      return source.kind == Kind::Loop && source.row_length.is(1) &&
             (!reduces(source) || size_of(source).is(1));
    };
    std::ranges::sort(sources, {},
                      [&](int index) { return std::pair(is_plain_loop(index), index); });
    if (sources.empty() || !std::all_of(sources.begin() + 1, sources.end(), is_plain_loop))
      return -1;
    const int host = sources[0];
    Group joined = groups_[host];
    for (size_t i = 1; i < sources.size(); ++i) {
      const Group& other = groups_[sources[i]];
      if (!fits(joined, other)) return -1;
      joined.members.insert(joined.members.end(), other.members.begin(), other.members.end());
    }
    if (!fits(joined, group)) return -1;
    for (size_t i = 1; i < sources.size(); ++i) {
      absorb(host, groups_[sources[i]]);
      groups_[sources[i]].members.clear();
      if (int& latest = latest_[level - 1][size_of(group)]; latest == sources[i]) latest = host;
    }
    return host;
  }

  int find_host(const Group& group, int level) {
    if (const int host = join_sources(group, level); host >= 0) return host;
    const auto peer = latest_[level].find(size_of(group));
    if (peer == latest_[level].end() || !fits(groups_[peer->second], group)) return -1;
    const Group& other = groups_[peer->second];
    if (size_of(group).is(1)) return peer->second;
    if (reduces(other)) return -1;
    // Unrelated work is joined only where the call would cost more than the work.
    const bool suits = CostModel::is_tiny(size_of(group).typical()) || shares_input(other, group);
    return suits ? peer->second : -1;
  }

  static bool shares_input(const Group& a, const Group& b) {
    return std::ranges::any_of(a.inputs, [&](const Group::Input& x) {
      return x.in_step && std::ranges::any_of(b.inputs, [&](const Group::Input& y) {
               return y.in_step && x.node == y.node;
             });
    });
  }

  void absorb(int index, const Group& guest) {
    Group& host = groups_[index];
    for (const Group::Input& input : guest.inputs) {
      if (producer_[input.node] == index) continue;
      const auto known = std::ranges::find(host.inputs, input.node, &Group::Input::node);
      if (known == host.inputs.end()) {
        host.inputs.push_back(input);
      } else {
        known->in_step = known->in_step && input.in_step;
      }
    }
    host.members.insert(host.members.end(), guest.members.begin(), guest.members.end());
    for (Id output : guest.outputs) {
      host.outputs.push_back(output);
      producer_[output] = index;
    }
  }

  const ir::Graph& graph_;
  std::vector<int> producer_;
  std::vector<int> last_read_;  ///< For each node, the highest level that has read it so far.
  std::vector<Group> groups_;   ///< One that has been absorbed has no members.
  std::vector<int> levels_;
  /// The newest Loop of each level and size.
  std::map<int, std::map<Extent, int, Extent::ByForm>> latest_;
  std::map<int, int> definition_levels_;
  int last_effect_ = -1;
};

}  // namespace

std::vector<Group> merge_groups(const ir::Graph& graph, std::vector<Group> groups) {
  Merger merger(graph);
  for (Group& group : groups) merger.add(std::move(group));
  return merger.finish();
}

}  // namespace headrace::passes
