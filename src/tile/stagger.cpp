#include "tile/stagger.h"

#include <algorithm>
#include <map>
#include <utility>

#include "tile/prune.h"

namespace headrace::tile {
namespace {

constexpr int kMostStages = 3;
// About how many vector instructions a core starts in a cycle, and how many may wait for their
// operands. Trips that are shorter than that overlap by themselves.
constexpr int64_t kInstructionsInCycle = 3;
constexpr int64_t kWaitingInstructions = 64;
// Each further stage runs for about half a trip too many, and lengthens the code by half.
constexpr double kTripsForEachStage = 8;

/// The cycles from an instruction's operands to its result.
int latency_of(const Inst& inst) {
  if (inst.op == Op::Fma) return 4;
  if (inst.op == Op::Load) return 7;
  if (inst.op == Op::Splat) return 5;
  if (inst.op == Op::Shuffle) return 2;
  if (inst.op != Op::Apply) return 1;
  if (inst.fn == Fn::Bitcast) return 0;
  if (inst.fn == Fn::Div || inst.fn == Fn::Sqrt) return 14;
  if (inst.fn == Fn::Mul || inst.fn == Fn::Cast) return 3;
  return is_float(inst.type.dtype) && (inst.fn == Fn::Add || inst.fn == Fn::Sub) ? 3 : 1;
}

int64_t registers_of(Type type, const Target& target) {
  const auto lane_bytes = std::max<int64_t>(static_cast<int64_t>(size_of(type.dtype)), 4);
  return ceil_div(type.lanes * lane_bytes, target.vector_bytes);
}

/// A value that an earlier pass of the new loop has computed, for the trip so far ahead.
struct Crossing {
  Id id;
  int trip;
  auto operator<=>(const Crossing&) const = default;
};

/// The body of an innermost loop, with each instruction as late as it can be. Cut into `stages`
/// parts of equal latency, the last part works on the present trip, the one before on the next,
/// and so on.
class Chain {
 public:
  Chain(const Kernel& kernel, const Block& body) {
    for (Id id : body.body) {
      const Inst& inst = kernel.insts[id];
      const bool follows_vector = std::ranges::any_of(inst.args, [&](Id x) { return has(x); });
      const bool is_effect = inst.op == Op::Store || inst.op == Op::Prefetch;
      if (inst.type.lanes > 1 || follows_vector || is_effect) heights_[id] = 0;
    }
    for (auto link = heights_.rbegin(); link != heights_.rend(); ++link) {
      const Inst& inst = kernel.insts[link->first];
      latency_ = std::max(latency_, link->second += latency_of(inst));
      for (Id arg : inst.args) {
        if (!has(arg)) continue;
        heights_[arg] = std::max(heights_[arg], link->second);
        uses_.emplace_back(arg, link->first);
      }
    }
  }

  /// Scalars that follow from the counter are left out. They are cheap, so each stage has its own.
  bool has(Id id) const { return heights_.contains(id); }
  int latency() const { return latency_; }
  /// By how many trips an instruction runs ahead of the last stage.
  int lead_of(Id id, int stages) const { return heights_.at(id) / period(stages); }

  /// The instructions in the order in which they can start, which mixes the stages.
  std::vector<Id> order(int stages) const {
    std::vector<Id> ids;
    ids.reserve(heights_.size());
    for (const auto& [id, height] : heights_) ids.push_back(id);
    std::ranges::sort(ids, {},
                      [&](Id id) { return std::pair(-(heights_.at(id) % period(stages)), id); });
    return ids;
  }

  std::vector<Crossing> crossings(int stages) const {
    std::vector<Crossing> found;
    for (const auto& [value, user] : uses_) {
      for (int trip = lead_of(user, stages); trip < lead_of(value, stages); ++trip)
        found.push_back({value, trip});
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

 private:
  int period(int stages) const { return latency_ / stages + 1; }

  /// For each instruction, the cycles from its start to the end of its trip.
  std::map<Id, int> heights_;
  std::vector<std::pair<Id, Id>> uses_;
  int latency_ = 0;
};

/// Whether the early stages can run for a later trip before an earlier one has ended. A load from a
/// Read buffer can, since no element of one is read after it is written.
bool may_stagger(const Kernel& kernel, const Block& body, const Chain& chain, int stages) {
  const auto is_last = [&](Id id) { return chain.has(id) && chain.lead_of(id, stages) == 0; };
  return std::ranges::all_of(body.yields, is_last) && std::ranges::all_of(body.body, [&](Id id) {
           const Inst& inst = kernel.insts[id];
           if (inst.op == Op::Load) return kernel.buffers[inst.imm].access == Access::Read;
           if (inst.op == Op::Carried || inst.op == Op::Store) return is_last(id);
           return !runs_block(inst.op) && !ir::is_library_function(inst.fn);
         });
}

/// The fewest stages that give the core enough to do in each cycle.
int choose_stages(const Kernel& kernel, const Block& body, const Chain& chain,
                  const Target& target) {
  int64_t instructions = 0;
  for (Id id : body.body) {
    const Inst& inst = kernel.insts[id];
    if (!chain.has(id) || latency_of(inst) == 0) continue;
    const bool divides = inst.fn == Fn::Div || inst.fn == Fn::Sqrt;
    instructions += registers_of(inst.type, target) * (divides ? 4 : 1);
  }
  // A value that waits for its stage may lie on the stack, as long as few must.
  const auto fits = [&](int stages) {
    int64_t held = 0;
    for (const Crossing& crossing : chain.crossings(stages))
      held += registers_of(kernel.insts[crossing.id].type, target);
    return held <= int64_t{2} * target.vector_registers;
  };
  int stages = 1;
  while (stages < kMostStages && instructions > kWaitingInstructions &&
         stages * instructions < kInstructionsInCycle * chain.latency() &&
         (stages + 1) * kTripsForEachStage <= body.trips && fits(stages + 1) &&
         may_stagger(kernel, body, chain, stages + 1))
    ++stages;
  return stages;
}

/// Builds the staggered form of one loop, in place of the old.
class Staggering {
 public:
  Staggering(Kernel& kernel, Id loop, const Chain& chain, int stages)
      : kernel_(kernel),
        loop_(loop),
        control_(kernel.insts[loop].args),
        old_(kernel.blocks[kernel.insts[loop].imm]),
        chain_(chain),
        stages_(stages),
        crossings_(chain.crossings(stages)) {
    for (const Crossing& crossing : crossings_) types_.push_back(kernel.insts[crossing.id].type);
  }

  void replace_in(size_t parent) {
    const Block before = start_first_trips();
    const Block body = new_body();
    kernel_.blocks[kernel_.insts[loop_].imm] = body;
    std::vector<Id>& around = kernel_.blocks[parent].body;
    around.insert(std::ranges::find(around, loop_), before.body.begin(), before.body.end());
    for (Id id : old_.body) kernel_.insts[id] = {};
  }

 private:
  /// The early stages of the first trips, which run unless the loop takes no trip at all.
  Block start_first_trips() {
    const int64_t number = std::ssize(kernel_.blocks);
    begin_block(number, types_);
    counter_ = control_[0];
    for (const auto& [id, trip] : crossings_) block_.yields.push_back(copy(id, trip));
    kernel_.blocks.push_back(std::exchange(block_, {}));

    std::vector<Id> operands = {apply(Fn::Lt, DType::Bool, {control_[0], control_[1]})};
    for (Type type : types_) {
      const Id zero = add({.op = Op::Literal, .type = {type.dtype}});
      operands.push_back(type.lanes == 1 ? zero
                                         : add({.op = Op::Splat, .type = type, .args = {zero}}));
    }
    const Id branch = add({.op = Op::If, .imm = number, .args = operands});
    for (int64_t i = 0; i < std::ssize(types_); ++i) {
      const Id initial = add({.op = Op::LoopValue, .type = types_[i], .imm = i, .args = {branch}});
      kernel_.insts[loop_].args.push_back(initial);
    }
    return std::exchange(block_, {});
  }

  /// It carries the loop's own values, and then the crossings.
  Block new_body() {
    const size_t own = old_.yields.size();
    std::vector<Type> types;
    types.reserve(own + types_.size());
    for (size_t i = 0; i < own; ++i) types.push_back(kernel_.insts[old_.body[1 + i]].type);
    types.insert(types.end(), types_.begin(), types_.end());
    begin_block(kernel_.insts[loop_].imm, types);
    counter_ = block_.body[0];
    for (size_t i = 0; i < types.size(); ++i)
      copies_[i < own ? Crossing{old_.body[1 + i], 0} : crossings_[i - own]] = block_.body[1 + i];
    for (Id id : chain_.order(stages_)) copy(id, chain_.lead_of(id, stages_));
    for (Id id : old_.yields) block_.yields.push_back(copy(id, 0));
    for (const auto& [id, trip] : crossings_) block_.yields.push_back(copy(id, trip + 1));
    return std::exchange(block_, {});
  }

  void begin_block(int64_t number, const std::vector<Type>& carried) {
    copies_.clear();
    const Id counter = add({.op = Op::Counter, .imm = number});
    for (int64_t i = 0; i < std::ssize(carried); ++i)
      add({.op = Op::Carried, .type = carried[i], .imm = i, .args = {counter}});
  }

  /// An old instruction's value, so many trips ahead.
  Id copy(Id id, int trip) {
    if (!std::ranges::binary_search(old_.body, id)) return id;
    if (const auto known = copies_.find({id, trip}); known != copies_.end()) return known->second;
    Inst inst = kernel_.insts[id];
    for (Id& arg : inst.args) arg = copy(arg, trip);
    const Id made = inst.op == Op::Counter ? counter_ahead(trip) : add(std::move(inst));
    return copies_[{id, trip}] = made;
  }

  /// Past the loop's end, the last trip stands in, so that every load stays within its buffer.
  Id counter_ahead(int trip) {
    if (trip == 0) return counter_;
    const Id last = copy(old_.body[0], trip - 1);
    const Id next = apply(Fn::Add, DType::I64, {last, control_[2]});
    return apply(Fn::Select, DType::I64,
                 {apply(Fn::Lt, DType::Bool, {next, control_[1]}), next, last});
  }

  Id apply(Fn fn, DType dtype, std::vector<Id> args) {
    return add({.op = Op::Apply, .fn = fn, .type = {dtype}, .args = std::move(args)});
  }

  Id add(Inst inst) {
    block_.body.push_back(static_cast<Id>(kernel_.insts.size()));
    kernel_.insts.push_back(std::move(inst));
    return block_.body.back();
  }

  Kernel& kernel_;
  const Id loop_;
  const std::vector<Id> control_;  ///< The loop's begin, end and step come first.
  const Block old_;
  const Chain& chain_;
  const int stages_;
  const std::vector<Crossing> crossings_;
  std::vector<Type> types_;  ///< Of the crossings.

  // The block that is being built.

  Block block_;
  Id counter_ = -1;
  std::map<Crossing, Id> copies_;
};

}  // namespace

Kernel stagger_loops(Kernel kernel, const Target& target) {
  const size_t blocks = kernel.blocks.size();
  for (size_t parent = 0; parent < blocks; ++parent) {
    for (Id id : std::vector(kernel.blocks[parent].body)) {
      if (kernel.insts[id].op != Op::Loop) continue;
      const Block& body = kernel.blocks[kernel.insts[id].imm];
      const Chain chain(kernel, body);
      const int stages = choose_stages(kernel, body, chain, target);
      if (stages > 1) Staggering(kernel, id, chain, stages).replace_in(parent);
    }
  }
  return kernel.blocks.size() > blocks ? prune(std::move(kernel)) : kernel;
}

}  // namespace headrace::tile
