#include "hotspots/address_space.h"

#include <fmt/core.h>

namespace headrace::hotspots {

Binary* Module::binary() {
  if (opened_) return binary_.get();
  opened_ = true;
  if (path_ == "[vdso]") {
    binary_ = Binary::open_vdso();
  } else {
    // The process may see other files than we do, or may have ended.
    Descriptor file = open_regular(fmt::format("/proc/{}/root{}", pid_, path_));
    binary_ = Binary::open(file ? std::move(file) : open_regular(path_), path_);
  }
  return binary_.get();
}

Module* Modules::find(const MappedRange& range, int pid) {
  const std::string& path = range.path;
  const bool file = path.starts_with('/') && !path.starts_with("//anon") &&
                    !path.starts_with("/memfd:") && !path.starts_with("/dev/zero") &&
                    !path.starts_with("/anon_hugepage");
  if (!file && path != "[vdso]") return nullptr;
  return &modules_.try_emplace({path, range.inode}, path, pid).first->second;
}

AddressSpace AddressSpace::forked(int child) const {
  AddressSpace copy = *this;
  copy.perf_map_ = std::make_shared<PerfMap>(child, perf_map_);
  return copy;
}

void AddressSpace::map(const MappedRange& range, Module* module) {
  if (range.end <= range.begin) return;
  const auto cut_at = [&](uint64_t address) {
    const auto around = range_around(mappings_, address);
    if (around == mappings_.end() || around->first == address) return;
    Mapping& low = around->second;
    mappings_[address] = {low.end, low.offset + (address - around->first), low.module};
    low.end = address;
  };
  cut_at(range.begin);
  cut_at(range.end);
  mappings_.erase(mappings_.lower_bound(range.begin), mappings_.lower_bound(range.end));
  mappings_[range.begin] = {range.end, range.offset, module};
}

bool AddressSpace::has(uint64_t address) const {
  return range_around(mappings_, address) != mappings_.end();
}

Location AddressSpace::locate(uint64_t address) const {
  const auto around = range_around(mappings_, address);
  if (around == mappings_.end()) return {.address = address};
  const Mapping& mapping = around->second;
  Location location{true, mapping.module, nullptr, address - around->first + mapping.offset,
                    address};
  Binary* const binary = mapping.module != nullptr ? mapping.module->binary() : nullptr;
  if (const auto inside =
          binary != nullptr ? binary->address_at(location.file_offset) : std::nullopt) {
    location.binary = binary;
    location.address = *inside;
  }
  return location;
}

}  // namespace headrace::hotspots
