#include "runtime/openmp.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace headrace::runtime {
namespace {

/// A process may hold several copies, since each Python wheel brings its own under another name.
std::vector<std::string> loaded_copies() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        const std::string_view path = library->dlpi_name;
        if (path.substr(path.rfind('/') + 1).starts_with("libgomp")) {
          static_cast<std::vector<std::string>*>(found)->emplace_back(path);
        }
        return 0;
      },
      &paths);
  return paths;
}

/// The library made them from the mask that it found, so they hold no CPU outside that mask.
std::vector<CpuList> places_of(const std::string& path) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD),
                                                      dlclose);
  // LLVM's runtime may go by the same name. Asking it would start it, and so bind this thread.
  if (!library || dlsym(library.get(), "__kmpc_fork_call") != nullptr) return {};
  const auto count = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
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
