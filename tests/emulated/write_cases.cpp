// Writes the cases of some micro-kernels as machine code and data for another CPU.
//
//   write_emulated_cases FOLDER ISA MICRO_KERNEL...
//
// The folder gets an object file and a listing for each kernel, the tensors in data.bin, and
// cases.c, which describes both in the terms of check.h.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "../cpp/compiler/narrow_cases.h"
#include "base/error.h"
#include "codegen/generate.h"

namespace headrace::testing {
namespace {

/// Each number and a comma. The final zero is there because C has no empty arrays.
template <class T>
std::string listed(const std::vector<T>& numbers) {
  std::string text;
  for (T number : numbers) text += fmt::format("{}, ", number);
  return text + "0";
}

class CaseWriter {
 public:
  CaseWriter(std::filesystem::path folder, Isa isa) : folder_(std::move(folder)), isa_(isa) {}

  void add(const MicroKernel& kernel, const NarrowCase& one) {
    const std::string name = fmt::format("{}: {}", label_of(kernel), one.name);
    const BareProgram program = bare_program(one, target_for(isa_, kernel));
    require(!one.needs_instruction || program.uses(*kernel.instruction),
            "{} does not use the instruction", name);
    std::string buffers;
    for (const Tensor& buffer : program.buffers) buffers += store(buffer) + ", ";
    std::string launches;
    for (const auto& [code, slots, settings] : program.launches) {
      launches += fmt::format("{{{}, (const int32_t[]){{{}}}, (const int64_t[]){{{}}}, {}, {}}}, ",
                              function_for(code), listed(slots), listed(settings),
                              code.scratch_bytes.example(), code.tasks.example());
    }
    cases_ += fmt::format(
        "  {{\"{}\", (const Bytes[]){{{}}}, {}, (const Launch[]){{{}}}, {}, {}, {}, {}, {}}},\n",
        name, buffers, program.buffers.size(), launches, program.launches.size(), program.result,
        store(one.wanted), is_float(one.wanted.dtype()), one.allowed_error);
  }

  void finish() const {
    write("data.bin", data_);
    write("cases.c", fmt::format("#include \"check.h\"\n"
                                 "static const char kData[] = {{\n#embed \"data.bin\"\n}};\n"
                                 "{}const Case kCases[] = {{\n{}  {{0}}}};\n",
                                 declarations_, cases_));
  }

 private:
  void write(const std::string& name, const std::string& contents) const {
    std::ofstream file(folder_ / name, std::ios::binary);
    require(static_cast<bool>(file << contents << std::flush), "cannot write {}", name);
  }

  /// Adds a tensor to the data, and gives the initialiser of its Bytes.
  std::string store(const Tensor& tensor) {
    const size_t offset = data_.size();
    data_.append(static_cast<const char*>(tensor.raw()), tensor.bytes());
    return fmt::format("{{kData + {}, {}}}", offset, tensor.bytes());
  }

  /// Compiles a kernel unless an equal one has been, and gives the name of its function.
  std::string function_for(tile::Kernel kernel) {
    const codegen::Fixed fixed = codegen::fix_all(kernel);
    const auto [entry, is_new] = numbers_.try_emplace(
        codegen::identity_of(codegen::structure_of(kernel), fixed, isa_), numbers_.size());
    kernel.name = std::to_string(entry->second);
    std::string function = "kernel_" + kernel.name;
    if (is_new) {
      const codegen::Listing listing = codegen::generate_listing(kernel, fixed, isa_);
      write(function + ".o", listing.object);
      write(function + ".s", listing.assembly);
      declarations_ += fmt::format("Kernel {};\n", function);
    }
    return function;
  }

  std::filesystem::path folder_;
  Isa isa_;
  std::map<std::string, size_t> numbers_;  ///< Of the kernels, by their identity.
  std::string data_;
  std::string declarations_;
  std::string cases_;
};

void write_cases(const std::vector<std::string>& arguments) {
  require(arguments.size() >= 3 && parse_isa(arguments[1]), "expected FOLDER ISA MICRO_KERNEL...");
  CaseWriter writer(arguments[0], *parse_isa(arguments[1]));
  const std::vector<MicroKernel> kernels = narrow_kernels();
  for (const std::string& name : std::span(arguments).subspan(2)) {
    require(std::ranges::count(kernels, name, &MicroKernel::name) > 0, "no micro-kernel is {}",
            name);
    for (const MicroKernel& kernel : kernels) {
      if (kernel.name != name) continue;
      for (const NarrowCase& one : narrow_cases(kernel)) writer.add(kernel, one);
    }
  }
  writer.finish();
}

}  // namespace
}  // namespace headrace::testing

int main(int count, char** arguments) {
  try {
    headrace::testing::write_cases({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
