#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/elements.h"
#include "base/file.h"
#include "headrace/error.h"

namespace headrace {

/// Succeeds if `step` throws an Error, not an Internal one, whose message holds `words`.
inline testing::AssertionResult refuses(const std::function<void()>& step,
                                        const std::string& words) {
  try {
    step();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != ErrorCode::Internal && message.find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "expected \"" << words << "\" in: " << message;
  }
  return testing::AssertionFailure() << "expected an error with \"" << words << "\"";
}

template <class T>
bool holds(const Tensor& tensor, const std::vector<T>& values, const Shape& shape) {
  return identical(tensor, Tensor::of(values, shape));
}

/// Gives each test an empty folder.
class InFolder : public testing::Test {
 protected:
  void SetUp() override {
    folder_ = testing::TempDir() + "modèle à XXXXXX";
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  std::string write(const std::string& name, std::string_view bytes) const {
    make_folders(std::filesystem::path(path(name)).parent_path());
    write_file(path(name), bytes);
    return path(name);
  }

 private:
  std::string folder_;
};

}  // namespace headrace
