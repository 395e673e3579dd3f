#include "lower/resources.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "base/elements.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/spill.h"
#include "base/text.h"

namespace headrace::lower {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !folder.empty() && !relative.empty() && *relative.begin() != "..";
}

// The first link on the way from `root` down to `file`. Empty if there is none, or if the way
// climbs with "..", which after a link would reach files that the link does not name.
fs::path first_link(const fs::path& root, const fs::path& file) {
  const fs::path way = file.lexically_relative(root);
  if (std::ranges::any_of(way, [](const fs::path& step) { return step == ".."; })) return {};
  fs::path reached = root;
  for (const fs::path& step : way) {
    reached /= step;
    std::error_code error;
    if (fs::is_symlink(reached, error)) return reached;
  }
  return {};
}

// Keras 3 stores each weight twice. The copy is read all the same, to check it, and then dropped.
class CheckpointSource {
 public:
  CheckpointSource(const std::string& prefix, bool spills) : reader_(prefix) {
    if (spills) spill_.emplace();
  }

  std::vector<ConstantPtr> read(std::span<const std::string> keys,
                                std::span<const std::string> slices, Workers& workers) {
    std::vector<ConstantPtr> constants(keys.size());
    std::vector<size_t> originals;
    std::vector<std::pair<size_t, const ConstantPtr*>> copies;
    std::vector<std::pair<size_t, ConstantPtr*>> remembered;
    double bytes = 0;
    for (size_t i = 0; i < keys.size(); ++i) {
      const formats::CheckpointEntry& entry = reader_.entry(keys[i]);
      bytes += static_cast<double>(entry.size);
      if (slices[i].empty() && entry.slices.empty()) {
        const auto [seen, is_new] = seen_.try_emplace({entry.crc, entry.type.code, entry.shape});
        if (!is_new) {
          copies.emplace_back(i, &seen->second);
          continue;
        }
        remembered.emplace_back(i, &seen->second);
      }
      originals.push_back(i);
    }
    const double cycles = bytes / static_cast<double>(keys.size() + 1) + 2000;
    // Tensors that go to a file are read one at a time, so that only one is ever in memory.
    Workers alone;
    (spill_ ? alone : workers)
        .parallel_for(std::ssize(originals), cycles, [&](int64_t begin, int64_t end) {
          for (size_t i : std::span(originals).subspan(begin, end - begin)) {
            const Tensor tensor = reader_.read(keys[i], slices[i], &workers);
            return_pages_when_freed(tensor.owner());
            constants[i] = make_constant(spill_ ? spill_->spilled(tensor) : tensor);
          }
        });
    for (const auto& [i, place] : remembered) *place = constants[i];
    workers.parallel_for(std::ssize(copies), cycles, [&](int64_t begin, int64_t end) {
      for (const auto& [i, original] : std::span(copies).subspan(begin, end - begin)) {
        const Tensor copy = reader_.read(keys[i], {}, &workers);
        constants[i] = identical(copy, (*original)->tensor()) ? *original : make_constant(copy);
      }
    });
    return constants;
  }

 private:
  formats::CheckpointReader reader_;
  std::optional<SpillFile> spill_;
  std::map<std::tuple<uint32_t, int, Shape>, ConstantPtr> seen_;
};

}  // namespace

Resources::Handle Resources::state(State::Role role, const std::string& name) {
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  if (const auto found = states_.find({role, name}); found != states_.end()) return found->second;
  const auto state = std::make_shared<State>();
  state->role = role;
  state->name = name;
  state->index = static_cast<int>(states_.size());
  const Handle handle{state.get(), make_constant(object_tensor(DType::Resource, state))};
  states_.emplace(std::pair(role, name), handle);
  return handle;
}

std::vector<State*> Resources::states() const {
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  std::vector<State*> states;
  states.reserve(states_.size());
  for (const auto& [key, handle] : states_) states.push_back(handle.state);
  return states;
}

ConstantPtr Resources::object(const std::string& key, const std::function<ObjectPtr()>& create) {
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  if (const auto found = objects_.find(key); found != objects_.end()) return found->second;
  return objects_[key] = make_constant(object_tensor(DType::Resource, create()));
}

bool Resources::has_objects() const {
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  return !objects_.empty();
}

std::string Resources::readable_path(const std::string& path) const {
  if (may_read_anywhere) return path;
  std::error_code error;
  const bool is_path = !folder.empty() && path.find('\0') == std::string::npos;
  const fs::path root = is_path ? fs::weakly_canonical(folder, error) : fs::path();
  const fs::path file = root.empty() ? fs::path() : fs::weakly_canonical(root / path, error);
  if (lies_in(file, root)) return file.string();
  const fs::path link = file.empty() ? fs::path() : first_link(root, root / path);
  if (link.empty()) {
    fail(ErrorCode::PermissionDenied, "the graph may not read \"{}\", which is outside its folder",
         printable(path));
  }
  if (follows_links || lies_in(file, linked_folder)) return file.string();
  fail(
      ErrorCode::PermissionDenied,
      "the graph may not read through the link \"{}\" to \"{}\", which is outside its folder; if "
      "you trust the model, allow it with follow_links=True, or --follow-links on the command line",
      printable(link.string()), printable(file.string()));
}

TensorSource checkpoint_source(const std::string& prefix, bool spills) {
  return [source = std::make_shared<CheckpointSource>(prefix, spills)](
             std::span<const std::string> keys, std::span<const std::string> slices,
             Workers& workers) { return source->read(keys, slices, workers); };
}

}  // namespace headrace::lower
