#pragma once

#include "runtime/machine.h"

namespace headrace::runtime {

/// GNU OpenMP, when told to bind its threads, confines the thread that loads it to the first of its
/// places. If that explains `mask`, gives the CPUs of all the places, and otherwise `mask` itself.
CpuList without_openmp_binding(const CpuList& mask);

}  // namespace headrace::runtime
