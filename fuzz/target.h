#pragma once

// A fuzzer includes this once and defines `fuzz`. Refusing the bytes with an Error is fine; any
// other exception, an Internal error and a failed HR_ASSERT are findings.

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "headrace/model.h"

namespace headrace {

void fuzz(std::string_view bytes);

template <class F>
void may_refuse(const F& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Internal) throw;
  }
}

/// For a step that must work on whatever an earlier step has accepted.
template <class F>
auto must_accept(const F& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(ErrorCode::Internal, error.what());
  }
}

/// A path in a folder that lasts as long as the process.
inline std::string scratch_path(std::string_view name) {
  struct Folder {
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / fmt::format("headrace-fuzz-{}", getpid());
    Folder() { std::filesystem::create_directory(path); }
    ~Folder() { std::filesystem::remove_all(path); }
  };
  static const Folder folder;
  return folder.path / name;
}

/// The inputs of several imaginary models, for the readers of text.
inline const std::vector<std::vector<TensorSpec>>& input_lists() {
  static const std::vector<std::vector<TensorSpec>> lists = {
      {{"x", DType::F32, Shape{-1, 3}}},
      {{"x", DType::I8, Shape{-1, -1, 2, 1}}},
      {{"x", DType::C64, Shape{}}},
      {{"x"}},
      {{"text", DType::String, Shape{-1}}},
      {{"age", DType::U64, Shape{-1}},
       {"text", DType::String, Shape{-1, 1}},
       {"rate", DType::F16, Shape{-1}, "", false}},
  };
  return lists;
}

}  // namespace headrace

// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  headrace::may_refuse([&] { headrace::fuzz({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
