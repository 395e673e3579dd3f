#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "hotspots/system.h"

struct Dwfl;
struct Dwfl_Module;
struct Elf;

namespace headrace::hotspots {

/// How to find the caller's registers at one instruction, from its call frame information.
struct FrameRule {
  /// A register's value plus an offset. The register kFrame is the canonical frame address.
  struct Place {
    static constexpr int kFrame = -1;
    int base = kFrame;
    int64_t offset = 0;
    bool in_memory = false;  ///< The value is stored at that address.
  };
  Place frame;
  std::vector<std::pair<int, Place>> saved;
  bool outermost = false;
  bool signal_frame = false;  ///< Its caller was interrupted, and made no call.
};

/// An ELF file, read with elfutils. Addresses are those of the file, not of any process.
class Binary {
 public:
  /// Null unless `file` is a 64-bit ELF file.
  static std::unique_ptr<Binary> open(Descriptor file, const std::string& path);
  /// The code that the kernel maps into every process.
  static std::unique_ptr<Binary> open_vdso();
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  std::optional<uint64_t> address_at(uint64_t file_offset) const;

  struct Symbol {
    uint64_t begin = 0;
    const char* name = nullptr;  ///< Null if it was stripped.
  };
  /// The function around `address`: from the symbols, or else from the unwinding tables.
  std::optional<Symbol> function_at(uint64_t address);
  /// Null if there is none that can be followed. Valid until the next call.
  const FrameRule* rule_at(uint64_t address);
  /// The last few bytes before `file_offset`.
  std::span<const uint8_t> code_before(uint64_t file_offset) const;
  /// Whether `text` is among its constants.
  bool mentions(std::string_view text) const;

 private:
  struct Segment {
    uint64_t offset, size, address;
  };
  struct SizedSymbol {
    uint64_t begin, size;
    const char* name;
  };

  Binary() = default;
  void read_segments();
  void read_symbols();
  std::optional<uint64_t> unwinding_entry_at(uint64_t address) const;

  Dwfl* session_ = nullptr;
  Dwfl_Module* module_ = nullptr;
  Elf* elf_ = nullptr;
  std::span<const uint8_t> image_;
  std::vector<Segment> code_;
  Segment frame_index_{};  ///< .eh_frame_hdr
  bool symbols_read_ = false;
  std::vector<SizedSymbol> symbols_;
  std::unordered_map<uint64_t, std::optional<FrameRule>> rules_;
};

}  // namespace headrace::hotspots
