#include "codegen/loader.h"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "codegen/libm.h"
#include "codegen/symbols.h"
#include "platform/pages.h"

namespace headrace::codegen {
namespace {

template <class T>
T read_at(std::string_view bytes, size_t offset) {
  HR_ASSERT(offset <= bytes.size() && sizeof(T) <= bytes.size() - offset);
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

/// Makes the instruction at `place` refer to `target`. Both are offsets in a page-aligned image.
void relocate(char* image, uint32_t kind, int64_t place, int64_t target) {
  uint32_t word = 0;
  std::memcpy(&word, image + place, sizeof(word));
  const auto low_bits = [&](int scale) { return static_cast<uint32_t>(target & 0xFFF) >> scale; };
  switch (kind) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: word = static_cast<uint32_t>(target - place); break;
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const auto pages = static_cast<uint32_t>((target >> 12) - (place >> 12));
      word |= (pages & 3) << 29 | ((pages >> 2) & 0x7FFFF) << 5;
      break;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: word |= low_bits(0) << 10; break;
    case R_AARCH64_LDST16_ABS_LO12_NC: word |= low_bits(1) << 10; break;
    case R_AARCH64_LDST32_ABS_LO12_NC: word |= low_bits(2) << 10; break;
    case R_AARCH64_LDST64_ABS_LO12_NC: word |= low_bits(3) << 10; break;
    case R_AARCH64_LDST128_ABS_LO12_NC: word |= low_bits(4) << 10; break;
    default: fail(ErrorCode::Internal, "generated code has a relocation of unknown kind {}", kind);
  }
  std::memcpy(image + place, &word, sizeof(word));
}

/// Lays out an object with one function: its sections, then the pointer that it imports.
class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object) {
    const auto header = read_at<Elf64_Ehdr>(object, 0);
    HR_ASSERT(object.starts_with(ELFMAG) && header.e_type == ET_REL);
    for (size_t i = 0; i < header.e_shnum; ++i) {
      auto section = read_at<Elf64_Shdr>(object, header.e_shoff + i * sizeof(Elf64_Shdr));
      if (is_loaded(section)) {
        section.sh_addr = round_up(import_at_, std::max<size_t>(section.sh_addralign, 1));
        import_at_ = round_up(section.sh_addr + section.sh_size, sizeof(void*));
      }
      sections_.push_back(section);
    }
  }

  size_t bytes() const { return import_at_ + sizeof(void*); }

  const Elf64_Shdr& text() const {
    const auto found = std::find_if(sections_.begin(), sections_.end(), [](const Elf64_Shdr& s) {
      return (s.sh_flags & SHF_EXECINSTR) != 0 && s.sh_size > 0;
    });
    HR_ASSERT(found != sections_.end());
    return *found;
  }

  void link(char* image) const {
    for (const Elf64_Shdr& section : sections_) {
      if (is_loaded(section)) contents(section).copy(image + section.sh_addr, section.sh_size);
    }
    const auto import = &apply_libm;
    std::memcpy(image + import_at_, static_cast<const void*>(&import), sizeof(import));
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || !is_loaded(sections_.at(section.sh_info))) continue;
      const Elf64_Shdr& patched = sections_[section.sh_info];
      for (size_t at = 0; at < section.sh_size; at += sizeof(Elf64_Rela)) {
        const auto entry = read_at<Elf64_Rela>(contents(section), at);
        HR_ASSERT(entry.r_offset < patched.sh_size);
        const size_t symbol = address_of(sections_.at(section.sh_link), ELF64_R_SYM(entry.r_info));
        relocate(image, ELF64_R_TYPE(entry.r_info),
                 static_cast<int64_t>(patched.sh_addr + entry.r_offset),
                 static_cast<int64_t>(symbol) + entry.r_addend);
      }
    }
  }

 private:
  static bool is_loaded(const Elf64_Shdr& section) {
    return section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0;
  }

  std::string_view contents(const Elf64_Shdr& section) const {
    HR_ASSERT(section.sh_offset <= object_.size());
    return object_.substr(section.sh_offset, section.sh_size);
  }

  size_t address_of(const Elf64_Shdr& table, size_t number) const {
    const auto symbol = read_at<Elf64_Sym>(contents(table), number * sizeof(Elf64_Sym));
    if (symbol.st_shndx != SHN_UNDEF)
      return sections_.at(symbol.st_shndx).sh_addr + symbol.st_value;
    std::string_view name = contents(sections_.at(table.sh_link)).substr(symbol.st_name);
    name = name.substr(0, name.find('\0'));
    if (name != kLibmSymbol) fail(ErrorCode::Internal, "generated code calls \"{}\"", name);
    return import_at_;
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;  ///< With sh_addr set to the offset in the image.
  /// The image starts with a gap, since UBSan reads the bytes before a function that is called.
  size_t import_at_ = 64;
};

[[noreturn]] void fail_to_map(ErrorCode code) {
  fail(code, "cannot map executable memory for a kernel: {}",
       std::generic_category().message(errno));
}

}  // namespace

LoadedCode::LoadedCode(std::string_view object, std::string_view name) {
  const Linker linker(object);
  bytes_ = round_up(linker.bytes(), platform::page_size());
  char* image = platform::map_pages(bytes_);
  if (image == nullptr) fail_to_map(ErrorCode::ResourceExhausted);
  pages_ = {image, [bytes = bytes_](void* start) { munmap(start, bytes); }};

  linker.link(image);
  if (!platform::make_executable(image, linker.bytes())) {
    fail_to_map(errno == ENOMEM ? ErrorCode::ResourceExhausted : ErrorCode::PermissionDenied);
  }

  char* code = image + linker.text().sh_addr;
  entry_ = reinterpret_cast<tile::KernelFn>(code);
  symbol_ = announce(name, code, linker.text().sh_size);
}

}  // namespace headrace::codegen
