#include "engine/plan/buffers.h"

#include <algorithm>

#include "base/memory.h"
#include "engine/plan/layout.h"
#include "ir/group.h"

namespace headrace::engine {
namespace {

// A nested plan's frame is a buffer too, and its size needs no check.
Extent bytes_of(const ir::Type& type) {
  Extent bytes = size_of(type.dtype);
  for (const Extent& extent : type.shape) bytes *= extent;
  return bytes;
}

}  // namespace

BufferId BufferTable::add(PlannedBuffer buffer) {
  buffers_.push_back(std::move(buffer));
  return size() - 1;
}

BufferId BufferTable::add_adopted(const ir::Type& type) {
  return add({.type = type, .holder = plan_.holders++, .is_adopted = true});
}

BufferId BufferTable::of(ir::Id id) {
  id = ir::storage_of(graph_, id);
  const ir::Node& node = graph_[id];
  if (buffer_of_[id] < 0)
    buffer_of_[id] = add({node.type, node.prim == ir::Prim::Constant ? node.constant() : nullptr});
  return buffer_of_[id];
}

runtime::Operand BufferTable::operand(BufferId id, const ir::Type& type) {
  return {id, type.dtype, planning_.sizes.sizes_of(type.shape)};
}

bool BufferTable::is_temporary(const PlannedBuffer& buffer) const {
  return buffer.slot >= plan_.arguments + std::ssize(plan_.results);
}

runtime::Slot BufferTable::use(BufferId id) {
  if (id < 0) return -1;
  PlannedBuffer& buffer = buffers_[id];
  if (buffer.successor_of >= 0) return use(buffer.successor_of);
  if (buffer.slot < 0) buffer.slot = plan_.slots++;
  if (buffer.first < 0) buffer.first = time_;
  buffer.last = time_;
  return buffer.slot;
}

void BufferTable::add_place_step(int definition) {
  placings_[definition] = placings_by_time_[time_] = {plan_.steps.size(), time_};
  plan_.steps.push_back({.work = runtime::PlaceStep()});
}

runtime::PlaceStep& BufferTable::step_of(const Placing& placing) {
  return std::get<runtime::PlaceStep>(plan_.steps[placing.step].work);
}

Extent BufferTable::lay_out_block(const std::vector<const PlannedBuffer*>& buffers, int64_t start,
                                  std::vector<runtime::Placed>& placed) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(buffers.size());
  for (const PlannedBuffer* buffer : buffers)
    lifetimes.push_back({bytes_of(buffer->type), buffer->first, buffer->last});
  Extent end = lay_out(lifetimes, start);
  for (size_t i = 0; i < buffers.size(); ++i) {
    placed.push_back({buffers[i]->slot, planning_.sizes.size_of(lifetimes[i].offset),
                      planning_.sizes.size_of(lifetimes[i].bytes)});
  }
  return end;
}

// Memory is given back just before more is taken, which is early enough for the peak.
void BufferTable::release_after(int holder, int last_use) {
  const auto next = placings_by_time_.lower_bound(last_use);
  if (next != placings_by_time_.end()) step_of(next->second).released.push_back(holder);
}

void BufferTable::allocate(bool repeats) {
  std::map<int, std::vector<const PlannedBuffer*>> blocks;  // By definition.
  for (PlannedBuffer& buffer : buffers_) {
    const bool is_result = !is_temporary(buffer) && buffer.holder >= 0;
    if (!is_temporary(buffer) && !is_result) continue;
    const int latest = buffer.type.shape.definition();
    const int definition = placings_.contains(latest) ? latest : -1;
    if (buffer.constant && buffer.constant->versioned() != nullptr) {
      const auto next = static_cast<int>(planning_.weights.size());
      plan_.weights.push_back(
          {buffer.slot, planning_.weights.try_emplace(buffer.constant, next).first->second});
    } else if (buffer.constant) {
      const Tensor tensor = buffer.constant->tensor();
      plan_.constants.push_back({buffer.slot, tensor.raw()});
      plan_.keep_alive.insert(plan_.keep_alive.end(), {buffer.constant, tensor.owner()});
    } else if (!buffer.is_adopted && !is_result && is_plain(buffer.type.dtype)) {
      blocks[definition].push_back(&buffer);
    } else if (!buffer.is_adopted && !is_result && definition < 0) {
      plan_.constructed.push_back(operand(buffer.slot, buffer.type));
    } else if (!buffer.is_adopted) {
      if (!is_result) buffer.holder = plan_.holders++;
      step_of(placings_.at(definition))
          .tensors.push_back({operand(buffer.slot, buffer.type), buffer.holder});
    }
    if (buffer.holder >= 0 && !is_result && !repeats) release_after(buffer.holder, buffer.last);
  }
  const int64_t table_bytes = round_up(plan_.slots * int64_t{sizeof(void*)}, kAlignment);
  const Extent end = lay_out_block(blocks[-1], table_bytes, plan_.placed);
  planning_.frame_bytes[&plan_] = end;
  plan_.frame_bytes = planning_.sizes.size_of(end);
  for (const auto& [definition, buffers] : blocks) {
    if (definition < 0) continue;
    runtime::PlaceStep& step = step_of(placings_.at(definition));
    step.holder = plan_.holders++;
    step.bytes = planning_.sizes.size_of(lay_out_block(buffers, 0, step.placed));
    if (!repeats)
      release_after(step.holder, std::ranges::max(buffers, {}, &PlannedBuffer::last)->last);
  }
}

}  // namespace headrace::engine
