#include "codegen/symbols.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string>

#include "base/error.h"
#include "codegen/isa.h"
#include "codegen/locks.h"
#include "platform/perf_map.h"

// gdb's interface for generated code fixes these two layouts and the two names.
struct DebuggerEntry {
  DebuggerEntry* next;
  DebuggerEntry* previous;
  const void* object;
  uint64_t object_bytes;
};
struct DebuggerList {
  uint32_t version;
  uint32_t action;
  DebuggerEntry* subject;
  DebuggerEntry* first;
};

// Protected, so that they never resolve to those of another compiler in the process.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::visibility("protected")]] DebuggerList __jit_debug_descriptor = {1, 0, nullptr, nullptr};
[[gnu::visibility("protected"), gnu::noinline]] void __jit_debug_register_code() {
  asm volatile("" ::: "memory");
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace headrace::codegen {
namespace {

/// An ELF file that holds one symbol and no code.
struct SymbolFile {
  Elf64_Ehdr header;
  std::array<Elf64_Shdr, 4> sections;
  std::array<Elf64_Sym, 2> symbols;
  std::array<char, 160> strings;
};

SymbolFile describe(std::string_view name, const void* code, size_t bytes) {
  constexpr std::string_view kSectionNames{"\0.text\0.strtab\0.symtab\0", 23};
  SymbolFile file{};
  kSectionNames.copy(file.strings.data(), kSectionNames.size());
  name.copy(&file.strings[kSectionNames.size()], file.strings.size() - kSectionNames.size() - 1);
  file.header = {
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_REL,
      .e_machine = static_cast<Elf64_Half>(native_isa() == Isa::Neon ? EM_AARCH64 : EM_X86_64),
      .e_version = EV_CURRENT,
      .e_shoff = offsetof(SymbolFile, sections),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = 4,
      .e_shstrndx = 2};
  file.sections[1] = {.sh_name = 1,
                      .sh_type = SHT_NOBITS,
                      .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                      .sh_addr = reinterpret_cast<Elf64_Addr>(code),
                      .sh_size = bytes};
  file.sections[2] = {.sh_name = 7,
                      .sh_type = SHT_STRTAB,
                      .sh_offset = offsetof(SymbolFile, strings),
                      .sh_size = sizeof(file.strings)};
  file.sections[3] = {.sh_name = 15,
                      .sh_type = SHT_SYMTAB,
                      .sh_offset = offsetof(SymbolFile, symbols),
                      .sh_size = sizeof(file.symbols),
                      .sh_link = 2,
                      .sh_info = 1,
                      .sh_entsize = sizeof(Elf64_Sym)};
  file.symbols[1] = {.st_name = kSectionNames.size(),
                     .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                     .st_shndx = 1,
                     .st_size = bytes};
  return file;
}

class DebuggerSymbol {
 public:
  explicit DebuggerSymbol(const SymbolFile& file) : file_(file) {
    const std::lock_guard lock(locks().leaf);
    entry_ = {__jit_debug_descriptor.first, nullptr, &file_, sizeof(file_)};
    if (entry_.next != nullptr) entry_.next->previous = &entry_;
    __jit_debug_descriptor.first = &entry_;
    notify(kAdded);
  }
  DebuggerSymbol(const DebuggerSymbol&) = delete;
  DebuggerSymbol& operator=(const DebuggerSymbol&) = delete;
  ~DebuggerSymbol() {
    const std::lock_guard lock(locks().leaf);
    if (entry_.next != nullptr) entry_.next->previous = entry_.previous;
    (entry_.previous != nullptr ? entry_.previous->next : __jit_debug_descriptor.first) =
        entry_.next;
    notify(kRemoved);
  }

 private:
  static constexpr uint32_t kAdded = 1;
  static constexpr uint32_t kRemoved = 2;

  void notify(uint32_t action) {
    __jit_debug_descriptor.action = action;
    __jit_debug_descriptor.subject = &entry_;
    __jit_debug_register_code();
  }

  SymbolFile file_;
  DebuggerEntry entry_{};
};

}  // namespace

std::shared_ptr<void> announce(std::string_view name, const void* code, size_t bytes) {
  std::string printable(name.empty() ? "kernel" : name);
  std::replace_if(printable.begin(), printable.end(), [](unsigned char c) { return c < ' '; }, '_');
  const char* wanted = std::getenv("HEADRACE_PERF_MAP");
  if (wanted != nullptr && *wanted != '\0' && std::strcmp(wanted, "0") != 0) {
    platform::add_to_perf_map(printable, code, bytes);
  }
  return std::make_shared<DebuggerSymbol>(describe(printable, code, bytes));
}

}  // namespace headrace::codegen
