#include "tile/prune.h"

#include <utility>

namespace headrace::tile {
namespace {

class Pruner {
 public:
  explicit Pruner(Kernel& kernel)
      : kernel_(kernel),
        live_(kernel.insts.size(), 0),
        loop_around_(kernel.insts.size(), -1),
        renamed_(kernel.insts.size(), -1),
        position_(kernel.insts.size(), -1) {
    for (Id id = 0; id < std::ssize(kernel.insts); ++id) {
      if (!runs_block(kernel.insts[id].op)) continue;
      for (Id inner : body_of(id).body) loop_around_[inner] = id;
    }
  }

  void run() {
    for (const KernelBuffer& buffer : kernel_.buffers) need(buffer.offset);
    for (Id id = 0; id < std::ssize(kernel_.insts); ++id) {
      if (kernel_.insts[id].op == Op::Store) need(id);
    }
    propagate();
    // A prefetch lives as long as its loop does, but does not keep it alive.
    for (Id id = 0; id < std::ssize(kernel_.insts); ++id) {
      const Id loop = loop_around_[id];
      if (kernel_.insts[id].op == Op::Prefetch && (loop < 0 || live_[loop] != 0)) need(id);
    }
    propagate();

    copy_block(kernel_.blocks[0]);
    for (KernelBuffer& buffer : kernel_.buffers) {
      if (buffer.offset >= 0) buffer.offset = renamed_[buffer.offset];
    }
    kernel_.insts = std::move(insts_);
    kernel_.blocks = std::move(blocks_);
  }

 private:
  const Block& body_of(Id loop) const { return kernel_.blocks[kernel_.insts[loop].imm]; }
  Id carried(Id loop, int64_t number) const { return body_of(loop).body[1 + number]; }
  Id initial_value(Id loop, int64_t number) const {
    const Inst& inst = kernel_.insts[loop];
    return inst.args[control_arguments(inst.op) + number];
  }

  void need(Id id) {
    if (id < 0 || live_[id] != 0) return;
    live_[id] = 1;
    pending_.push_back(id);
  }

  void propagate() {
    while (!pending_.empty()) {
      const Id id = pending_.back();
      pending_.pop_back();
      const Inst& inst = kernel_.insts[id];
      const Id around = loop_around_[id];
      need(around);
      if (runs_block(inst.op)) {
        for (int i = 0; i < control_arguments(inst.op); ++i) need(inst.args[i]);
        need(body_of(id).body[0]);
      } else if (inst.op == Op::Carried) {
        need(initial_value(around, inst.imm));
        need(body_of(around).yields[inst.imm]);
      } else if (inst.op == Op::LoopValue) {
        need(carried(inst.args[0], inst.imm));
      } else {
        for (Id arg : inst.args) need(arg);
      }
    }
  }

  int copy_block(const Block& block) {
    const auto number = static_cast<int>(blocks_.size());
    blocks_.push_back({.trips = block.trips});
    int carried_count = 0;
    for (Id id : block.body) {
      if (live_[id] == 0) continue;
      Inst inst = kernel_.insts[id];
      if (inst.op == Op::Counter) inst.imm = number;
      if (inst.op == Op::Carried) inst.imm = position_[id] = carried_count++;
      if (inst.op == Op::LoopValue) inst.imm = position_[carried(inst.args[0], inst.imm)];
      if (runs_block(inst.op)) copy_body(id, inst);
      for (Id& arg : inst.args) arg = renamed_[arg];
      renamed_[id] = static_cast<Id>(insts_.size());
      blocks_[number].body.push_back(renamed_[id]);
      insts_.push_back(std::move(inst));
    }
    return number;
  }

  void copy_body(Id loop, Inst& copy) {
    const Block& body = body_of(loop);
    copy.imm = copy_block(body);
    copy.args.resize(control_arguments(copy.op));
    for (int64_t i = 0; i < std::ssize(body.yields); ++i) {
      if (live_[carried(loop, i)] == 0) continue;
      copy.args.push_back(initial_value(loop, i));
      blocks_[copy.imm].yields.push_back(renamed_[body.yields[i]]);
    }
  }

  Kernel& kernel_;
  std::vector<char> live_;
  std::vector<Id> loop_around_;
  std::vector<Id> renamed_;
  std::vector<int> position_;  ///< Of each live Carried, among those of its loop.
  std::vector<Id> pending_;
  std::vector<Inst> insts_;
  std::vector<Block> blocks_;
};

}  // namespace

Kernel prune(Kernel kernel) {
  Pruner(kernel).run();
  return kernel;
}

}  // namespace headrace::tile
