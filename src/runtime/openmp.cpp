#include "runtime/openmp.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>

#include "platform/shared_library.h"

namespace headrace::runtime {
namespace {

/// A process may hold several copies, since each Python wheel brings its own under another name.
std::vector<std::string> loaded_copies() {
  std::vector<std::string> paths = platform::loaded_libraries();
  std::erase_if(paths, [](std::string_view path) {
    return !path.substr(path.rfind('/') + 1).starts_with("libgomp");
  });
  return paths;
}

/// The library made them from the mask that it found, so they hold no CPU outside that mask.
std::vector<CpuList> places_of(const std::string& path) {
  const auto library = platform::SharedLibrary::if_loaded(path);
  // LLVM's runtime may go by the same name. Asking it would start it, and so bind this thread.
  if (library.find<void*>("__kmpc_fork_call") != nullptr) return {};
  const auto count = library.find<int (*)()>("omp_get_num_places");
  const auto size = library.find<int (*)(int)>("omp_get_place_num_procs");
  const auto list = library.find<void (*)(int, int*)>("omp_get_place_proc_ids");
  if (count == nullptr || size == nullptr || list == nullptr) return {};
  std::vector<CpuList> places(count());
  for (int i = 0; i < std::ssize(places); ++i) {
    places[i].resize(size(i));
    list(i, places[i].data());
    std::ranges::sort(places[i]);
  }
  return places;
}

}  // namespace

CpuList without_openmp_binding(const CpuList& mask) {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (!is_set("OMP_PROC_BIND") && !is_set("OMP_PLACES") && !is_set("GOMP_CPU_AFFINITY"))
    return mask;
  std::set<int> cpus(mask.begin(), mask.end());
  for (const std::string& path : loaded_copies()) {
    const std::vector<CpuList> places = places_of(path);
    if (places.empty() || places.front() != mask) continue;
    for (const CpuList& place : places) cpus.insert(place.begin(), place.end());
  }
  return {cpus.begin(), cpus.end()};
}

}  // namespace headrace::runtime
