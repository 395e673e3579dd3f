#include "hotspots/binary.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "hotspots/arch.h"

namespace headrace::hotspots {
namespace {

using Place = FrameRule::Place;

// Separate debugging files are looked for by build ID on this machine, never on a server.
const Dwfl_Callbacks kCallbacks = {.find_debuginfo = dwfl_build_id_find_debuginfo,
                                   .section_address = dwfl_offline_section_address};

/// Reduces a DWARF expression to a register plus an offset, perhaps followed by a load.
std::optional<Place> place_of(std::span<const Dwarf_Op> expression) {
  Place place;
  for (const Dwarf_Op& op : expression) {
    if (place.in_memory) return std::nullopt;
    if (op.atom >= DW_OP_breg0 && op.atom <= DW_OP_breg31) {
      place = {op.atom - DW_OP_breg0, static_cast<int64_t>(op.number)};
    } else if (op.atom == DW_OP_bregx || op.atom == DW_OP_regx) {
      if (op.number >= kRegisterCount) return std::nullopt;
      place = {static_cast<int>(op.number),
               op.atom == DW_OP_bregx ? static_cast<int64_t>(op.number2) : 0};
    } else if (op.atom == DW_OP_plus_uconst) {
      place.offset = static_cast<int64_t>(static_cast<uint64_t>(place.offset) + op.number);
    } else if (op.atom == DW_OP_deref) {
      place.in_memory = true;
    } else if (op.atom != DW_OP_call_frame_cfa && op.atom != DW_OP_stack_value) {
      return std::nullopt;
    }
  }
  if (place.base >= kRegisterCount) return std::nullopt;
  return place;
}

std::optional<FrameRule> rule_of(Dwarf_Frame* frame) {
  FrameRule rule;
  Dwarf_Op* ops = nullptr;
  size_t count = 0;
  if (dwarf_frame_info(frame, nullptr, nullptr, &rule.signal_frame) != kReturnAddress ||
      dwarf_frame_cfa(frame, &ops, &count) != 0) {
    return std::nullopt;
  }
  const std::optional<Place> frame_place = place_of({ops, count});
  if (!frame_place || frame_place->base == Place::kFrame) return std::nullopt;
  rule.frame = *frame_place;

  for (int number = 0; number < kRegisterCount; ++number) {
    std::array<Dwarf_Op, 3> storage{};
    if (number == kStackPointer ||
        dwarf_frame_register(frame, number, storage.data(), &ops, &count) != 0) {
      continue;
    }
    // No operations mean "unchanged" with a null pointer, and "undefined" with any other.
    if (count == 0) {
      rule.outermost |= number == kReturnAddress && ops != nullptr;
      continue;
    }
    std::optional<Place> place = place_of({ops, count});
    if (!place || place->in_memory) continue;
    const uint8_t last = ops[count - 1].atom;
    place->in_memory = last != DW_OP_stack_value && last != DW_OP_regx;
    rule.saved.emplace_back(number, *place);
  }
  return rule;
}

/// Of a function's aliases, the one that people call it by: "memcpy", not "__GI_memcpy".
bool is_plainer(std::string_view a, std::string_view b) {
  return std::pair(a.find_first_not_of('_'), a.size()) <
         std::pair(b.find_first_not_of('_'), b.size());
}

}  // namespace

std::unique_ptr<Binary> Binary::open(Descriptor file, const std::string& path) {
  if (!file) return nullptr;
  std::unique_ptr<Binary> binary(new Binary);
  binary->session_ = dwfl_begin(&kCallbacks);
  if (binary->session_ == nullptr) return nullptr;
  binary->module_ =
      dwfl_report_elf(binary->session_, path.c_str(), path.c_str(), file.get(), 0, true);
  if (binary->module_ == nullptr) return nullptr;
  file.release();  // The module has taken it.
  dwfl_report_end(binary->session_, nullptr, nullptr);
  Dwarf_Addr bias = 0;
  binary->elf_ = dwfl_module_getelf(binary->module_, &bias);
  if (binary->elf_ == nullptr || gelf_getclass(binary->elf_) != ELFCLASS64) return nullptr;
  size_t size = 0;
  const char* const bytes = elf_rawfile(binary->elf_, &size);
  if (bytes == nullptr) return nullptr;
  binary->image_ = {reinterpret_cast<const uint8_t*>(bytes), size};
  binary->read_segments();
  return binary;
}

std::unique_ptr<Binary> Binary::open_vdso() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR));
  Descriptor file(memfd_create("vdso", MFD_CLOEXEC));
  if (header == nullptr || !file) return nullptr;
  const size_t size = header->e_shoff + size_t{header->e_shnum} * header->e_shentsize;
  if (write(file.get(), header, size) != static_cast<ssize_t>(size)) return nullptr;
  return open(std::move(file), "[vdso]");
}

Binary::~Binary() { dwfl_end(session_); }

void Binary::read_segments() {
  size_t count = 0;
  if (elf_getphdrnum(elf_, &count) != 0) return;
  for (size_t i = 0; i < count; ++i) {
    GElf_Phdr header;
    if (gelf_getphdr(elf_, static_cast<int>(i), &header) == nullptr ||
        header.p_offset > image_.size() || header.p_filesz > image_.size() - header.p_offset) {
      continue;
    }
    const Segment segment{header.p_offset, header.p_filesz, header.p_vaddr};
    if (header.p_type == PT_LOAD && (header.p_flags & PF_X) != 0) code_.push_back(segment);
    if (header.p_type == PT_GNU_EH_FRAME) frame_index_ = segment;
  }
}

// libdw's own look-up reads the whole table each time, and TensorFlow's is very long.
void Binary::read_symbols() {
  symbols_read_ = true;
  const int count = dwfl_module_getsymtab(module_);
  for (int i = 1; i < count; ++i) {
    GElf_Sym symbol;
    GElf_Addr address = 0;
    GElf_Word section = 0;
    const char* name =
        dwfl_module_getsym_info(module_, i, &symbol, &address, &section, nullptr, nullptr);
    if (name != nullptr && GELF_ST_TYPE(symbol.st_info) == STT_FUNC && section != SHN_UNDEF) {
      symbols_.push_back({address, symbol.st_size, name});
    }
  }
  std::sort(symbols_.begin(), symbols_.end(),
            [](const SizedSymbol& a, const SizedSymbol& b) { return a.begin < b.begin; });
}

std::optional<uint64_t> Binary::address_at(uint64_t file_offset) const {
  for (const Segment& segment : code_) {
    if (file_offset - segment.offset < segment.size) {
      return file_offset - segment.offset + segment.address;
    }
  }
  return std::nullopt;
}

// Even a stripped file lists where its functions begin, for the sake of exceptions.
std::optional<uint64_t> Binary::unwinding_entry_at(uint64_t address) const {
  constexpr std::array<uint8_t, 4> kUsualEncoding = {
      1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4};
  constexpr size_t kHeader = 12, kEntry = 8;
  const auto index = image_.subspan(frame_index_.offset, frame_index_.size);
  if (index.size() < kHeader ||
      !std::equal(kUsualEncoding.begin(), kUsualEncoding.end(), index.begin())) {
    return std::nullopt;
  }
  const auto word = [&](size_t offset) {
    int32_t value = 0;
    std::memcpy(&value, &index[offset], sizeof value);
    return static_cast<uint64_t>(int64_t{value});
  };
  const auto begin_of = [&](size_t i) { return frame_index_.address + word(kHeader + i * kEntry); };
  size_t low = 0;
  size_t high = std::min<size_t>(word(8), (index.size() - kHeader) / kEntry);
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (begin_of(middle) <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low > 0 ? std::optional(begin_of(low - 1)) : std::nullopt;
}

std::optional<Binary::Symbol> Binary::function_at(uint64_t address) {
  if (!symbols_read_) read_symbols();
  const std::optional<uint64_t> entry = unwinding_entry_at(address);
  auto alias =
      std::upper_bound(symbols_.begin(), symbols_.end(), address,
                       [](uint64_t a, const SizedSymbol& symbol) { return a < symbol.begin; });
  std::optional<Symbol> best;
  const uint64_t begin = alias == symbols_.begin() ? 0 : alias[-1].begin;
  while (alias != symbols_.begin() && alias[-1].begin == begin) {
    --alias;
    // Assembly code may give no size; it then reaches to the next function of either kind.
    const bool covers =
        alias->size > 0 ? address - begin < alias->size : entry.value_or(0) <= begin;
    if (covers && (!best || is_plainer(alias->name, best->name))) best = Symbol{begin, alias->name};
  }
  if (!best && entry) best = Symbol{*entry, nullptr};
  return best;
}

const FrameRule* Binary::rule_at(uint64_t address) {
  constexpr size_t kMostRules = 1 << 16;
  if (rules_.size() > kMostRules) rules_.clear();
  const auto [place, added] = rules_.try_emplace(address);
  std::optional<FrameRule>& rule = place->second;
  if (added) {
    Dwarf_Addr bias = 0;
    Dwarf_CFI* table = dwfl_module_eh_cfi(module_, &bias);
    if (table == nullptr) table = dwfl_module_dwarf_cfi(module_, &bias);
    Dwarf_Frame* frame = nullptr;
    if (table != nullptr && dwarf_cfi_addrframe(table, address - bias, &frame) == 0) {
      rule = rule_of(frame);
      std::free(frame);
    }
  }
  return rule ? &*rule : nullptr;
}

std::span<const uint8_t> Binary::code_before(uint64_t file_offset) const {
  constexpr size_t kLength = 8;
  if (file_offset < kLength || file_offset > image_.size()) return {};
  return image_.subspan(file_offset - kLength, kLength);
}

bool Binary::mentions(std::string_view text) const {
  for (Elf_Scn* section = elf_nextscn(elf_, nullptr); section != nullptr;
       section = elf_nextscn(elf_, section)) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_PROGBITS ||
        (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != SHF_ALLOC ||
        header.sh_offset >= image_.size()) {
      continue;
    }
    const size_t size = std::min<size_t>(header.sh_size, image_.size() - header.sh_offset);
    if (memmem(&image_[header.sh_offset], size, text.data(), text.size()) != nullptr) return true;
  }
  return false;
}

}  // namespace headrace::hotspots
