#include "codegen/generate.h"

#include <llvm-c/Target.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <array>
#include <cctype>
#include <memory>
#include <mutex>
#include <new>

#include "base/error.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/headroom.h"
#include "codegen/llvm/loops.h"
#include "codegen/locks.h"

namespace headrace::codegen {
namespace {

void initialize() {
  static std::once_flag once;
  std::call_once(once, [] {
    // LLVM would abort. This reaches only our own copy of it, as the options below do.
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86Target();
    LLVMInitializeX86AsmPrinter();
    register_scheduler();
    constexpr std::array kOptions = {
        "headrace", "-misched=headrace", "-disable-lsr",
        "-disable-post-ra",  // A second scheduling gains nothing on cores that reorder.
    };
    llvm::cl::ParseCommandLineOptions(kOptions.size(), kOptions.data(), "", &llvm::nulls());
  });
}

const char* features_of(Isa isa) {
  switch (isa) {
    case Isa::Sse2: return "";
    case Isa::Sse41: return "+sse4.1";
    case Isa::Avx2: return "+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt";
    case Isa::Avx512:
      return "+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt,+avx512f,+avx512vl,+avx512bw,+avx512dq,+evex512";
    case Isa::Neon: return "+neon";
  }
  return "";
}

/// What a kernel's products need beyond `features_of` its instruction set.
std::string extra_features(const tile::Kernel& kernel) {
  for (const tile::Inst& inst : kernel.insts) {
    if (inst.op != tile::Op::AddProducts) continue;
    switch (static_cast<Feature>(inst.imm)) {
      case Feature::Pmaddwd:
      case Feature::Pmaddubsw: return "";
      case Feature::AvxVnni: return ",+avxvnni";
      case Feature::Avx512Vnni: return ",+avx512vnni";
      case Feature::Avx512Bf16: return ",+avx512bf16";
      case Feature::ArmDot: return ",+dotprod";
    }
  }
  return "";
}

using Machine = std::unique_ptr<llvm::TargetMachine>;

Machine create_machine(Isa isa) {
  initialize();
  const bool is_arm = isa == Isa::Neon;
  const char* triple = is_arm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) fail(ErrorCode::Internal, "LLVM has no target {}: {}", triple, problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return Machine(target->createTargetMachine(
      triple, is_arm ? "generic" : "x86-64", features_of(isa), options, llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

/// The use of a target machine, which serves one thread at a time and is slow to create.
class Lease {
 public:
  explicit Lease(Isa isa) : isa_(isa) {
    {
      const std::lock_guard lock(locks().leaf);
      if (!idle().empty()) {
        machine_ = std::move(idle().back());
        idle().pop_back();
      }
    }
    if (!machine_) machine_ = create_machine(isa);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::lock_guard lock(locks().leaf);
    try {
      idle().push_back(std::move(machine_));
    } catch (const std::bad_alloc&) {  // The next compilation makes another.
    }
  }
  llvm::TargetMachine* operator->() const { return machine_.get(); }

 private:
  std::vector<Machine>& idle() const {
    static auto* const machines = new std::array<std::vector<Machine>, 5>;
    return machines->at(static_cast<size_t>(isa_));
  }

  Isa isa_;
  Machine machine_;
};

/// Removes what compiled-in settings and masks have left unused, cycles of phis included.
void remove_dead_code(llvm::Function& function) {
  llvm::SmallPtrSet<llvm::Instruction*, 32> live;
  std::vector<llvm::Instruction*> pending;
  for (llvm::BasicBlock& block : function) {
    for (llvm::Instruction& inst : block) {
      if (!inst.isTerminator() && !inst.mayHaveSideEffects()) continue;
      live.insert(&inst);
      pending.push_back(&inst);
    }
  }
  while (!pending.empty()) {
    llvm::Instruction* user = pending.back();
    pending.pop_back();
    for (llvm::Value* operand : user->operand_values()) {
      auto* inst = llvm::dyn_cast<llvm::Instruction>(operand);
      if (inst != nullptr && live.insert(inst).second) pending.push_back(inst);
    }
  }
  for (llvm::BasicBlock& block : function) {
    for (llvm::Instruction& inst : block) {
      if (live.contains(&inst)) continue;
      inst.dropAllReferences();
      pending.push_back(&inst);
    }
  }
  for (llvm::Instruction* inst : pending) inst->eraseFromParent();
}

/// One kernel on its way through LLVM.
class Compilation {
 public:
  explicit Compilation(Isa isa) : machine_(isa), module_("headrace", context_) {}

  void translate(const tile::Kernel& kernel, const Fixed& fixed, Isa isa, const std::string& name) {
    module_.setTargetTriple(machine_->getTargetTriple().str());
    module_.setDataLayout(machine_->createDataLayout());
    llvm::Function* function = LlvmEmitter(module_, kernel, fixed, isa).emit(name);
    hoist_addresses(*function);
    remove_dead_code(*function);

    static const std::string host = llvm::sys::getHostCPUName().str();
    function->addFnAttr("tune-cpu", can_run(isa) ? host : "generic");
    if (const std::string extra = extra_features(kernel); !extra.empty())
      function->addFnAttr("target-features", features_of(isa) + extra);
    // A frame pointer lets vectors spill to aligned slots, and profilers find the caller.
    function->addFnAttr("frame-pointer", "all");
    function->addFnAttr("prefer-vector-width", "512");
    function->addFnAttr("min-legal-vector-width", "512");
    function->addFnAttr("denormal-fp-math", "preserve-sign,preserve-sign");
    function->setAlignment(llvm::Align(64));
  }

  std::string verified_ir() const {
    std::string text;
    llvm::raw_string_ostream out(text);
    if (llvm::verifyModule(module_, &out)) fail(ErrorCode::Internal, "invalid LLVM IR: {}", text);
    module_.print(out, nullptr);
    return text;
  }

  /// Consumes the module.
  std::string emit(llvm::CodeGenFileType type) {
    const bool unsupported = machine_->addPassesToEmitFile(passes_, out_, nullptr, type);
    HR_ASSERT(!unsupported);
    passes_.run(module_);
    return std::string(bytes_);
  }

 private:
  Lease machine_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream out_{bytes_};
  llvm::legacy::PassManager passes_;
};

/// Translates a kernel, and gives what `finish` makes of the compilation.
template <class Finish>
std::string compiled(const tile::Kernel& kernel, const Fixed& fixed, Isa isa,
                     const std::string& name, const Finish& finish) {
  const Headroom headroom(kernel.insts.size());
  std::unique_ptr<Compilation> compilation;
  try {
    compilation = std::make_unique<Compilation>(isa);
    compilation->translate(kernel, fixed, isa, name);
    return finish(*compilation);
  } catch (const std::bad_alloc&) {
    // Something else took the headroom. LLVM is built without exceptions, so this one has left its
    // objects half changed, and they are not safe to use again or even to destroy.
    [[maybe_unused]] const Compilation* const leaked = compilation.release();
    fail(ErrorCode::ResourceExhausted, "memory ran out while a kernel was being compiled");
  }
}

std::string object_of(Compilation& compilation) {
  return compilation.emit(llvm::CodeGenFileType::ObjectFile);
}

}  // namespace

std::string generate_object(const tile::Kernel& kernel, const Fixed& fixed, Isa isa) {
  return compiled(kernel, fixed, isa, "kernel", object_of);
}

Listing generate_listing(const tile::Kernel& kernel, const Fixed& fixed, Isa isa) {
  std::string name = "kernel_" + kernel.name;
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  Listing listing;
  listing.assembly = compiled(kernel, fixed, isa, name, [&](Compilation& readable) {
    listing.llvm_ir = readable.verified_ir();
    return readable.emit(llvm::CodeGenFileType::AssemblyFile);
  });
  listing.object = compiled(kernel, fixed, isa, name, object_of);
  return listing;
}

}  // namespace headrace::codegen
