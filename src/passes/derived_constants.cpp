#include <utility>

#include "base/fork.h"
#include "base/memory.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

constexpr size_t kSmallestShared = size_t{16} << 10;
constexpr size_t kSharedBlock = size_t{24} << 20;

}  // namespace

ConstantPtr DerivedConstants::find_or_make(const ir::Graph& graph, ir::Id id, Derivation derivation,
                                           int64_t parameter,
                                           const std::function<ConstantPtr()>& make) {
  std::optional<ir::Key> key = ir::recipe_of(graph, id);
  if (!key) return make();
  const std::string& recipe = key->add(static_cast<int64_t>(derivation)).add(parameter).bytes();
  {
    const ForkDelay no_fork;
    const std::lock_guard lock(mutex_);
    if (ConstantPtr found = made_[recipe].lock()) return found;
  }
  ConstantPtr made = make();
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  if (ConstantPtr raced = made_[recipe].lock()) return raced;
  made_[recipe] = made;
  if (made_.size() > sweep_at_) {
    std::erase_if(made_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * made_.size() + 64;
  }
  return made;
}

Tensor DerivedConstants::room_for(DType dtype, Shape shape) {
  const auto bytes = static_cast<size_t>(
      round_up(element_count(shape) * static_cast<int64_t>(size_of(dtype)), kAlignment));
  if (bytes < kSmallestShared || bytes > kSharedBlock / 4)
    return Tensor::empty(dtype, std::move(shape));
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<void> block = block_.lock();
  if (!block || block_used_ + bytes > kSharedBlock) {
    block_ = block = allocate(kSharedBlock);
    block_used_ = 0;
  }
  void* start = static_cast<char*>(block.get()) + std::exchange(block_used_, block_used_ + bytes);
  return Tensor::borrow(dtype, std::move(shape), start, std::move(block));
}

}  // namespace headrace::passes
