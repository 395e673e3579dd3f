#pragma once

// The dynamic loader.

#include <string>
#include <vector>

namespace headrace::platform {

/// A shared library, which stays loaded for as long as the process runs. It is false if the library
/// could not be had.
class SharedLibrary {
 public:
  /// The library at `path`, if the process has already loaded it.
  static SharedLibrary if_loaded(const std::string& path);
  /// Loads a library so that it and those that it needs prefer their own symbols to the process's,
  /// and so that nothing else sees theirs.
  static SharedLibrary isolated(const std::string& path);

  explicit operator bool() const { return handle_ != nullptr; }

  /// The address of a function or a variable, as the pointer type `P`. Null if there is none.
  template <class P>
  P find(const char* name) const {
    return reinterpret_cast<P>(address_of(name));
  }

  /// Why the calling thread last failed to load a library, or to find a symbol.
  static std::string last_error();

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* address_of(const char* name) const;

  void* handle_;
};

/// The paths of all the libraries in the process.
std::vector<std::string> loaded_libraries();

/// The absolute path of the file `name` in the folder of headrace's own library.
std::string beside_this_library(const std::string& name);

}  // namespace headrace::platform
