#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "hotspots/binary.h"
#include "hotspots/perf_map.h"
#include "hotspots/system.h"

namespace headrace::hotspots {

/// A file that processes have mapped as code. It is opened when a stack first leads into it.
class Module {
 public:
  Module(std::string path, int pid) : path_(std::move(path)), pid_(pid) {}
  const std::string& path() const { return path_; }
  /// Null if the file cannot be read as ELF.
  Binary* binary();

  /// The recorder's numbers for the functions that it has met, by first address.
  std::unordered_map<uint64_t, uint32_t> functions;

 private:
  std::string path_;
  int pid_;
  bool opened_ = false;
  std::unique_ptr<Binary> binary_;
};

/// The modules of all the processes, which share them.
class Modules {
 public:
  /// Null for memory that no file backs.
  Module* find(const MappedRange& range, int pid);
  auto begin() { return modules_.begin(); }
  auto end() { return modules_.end(); }

 private:
  std::map<std::pair<std::string, uint64_t>, Module> modules_;
};

/// Where an address of a process leads.
struct Location {
  bool executable = false;
  Module* module = nullptr;  ///< Null for generated code.
  Binary* binary = nullptr;  ///< Null too if the module cannot be read.
  uint64_t file_offset = 0;
  uint64_t address = 0;  ///< In the binary if there is one, and else in the process.
};

/// The code that one process has mapped.
class AddressSpace {
 public:
  explicit AddressSpace(int pid) : perf_map_(std::make_shared<PerfMap>(pid, nullptr)) {}
  AddressSpace forked(int child) const;

  /// Replaces whatever was mapped in the range.
  void map(const MappedRange& range, Module* module);
  void unmap_all() { mappings_.clear(); }
  bool has(uint64_t address) const;
  Location locate(uint64_t address) const;
  PerfMap& perf_map() const { return *perf_map_; }

 private:
  struct Mapping {
    uint64_t end, offset;
    Module* module;
  };

  std::map<uint64_t, Mapping> mappings_;
  std::shared_ptr<PerfMap> perf_map_;
};

}  // namespace headrace::hotspots
