#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// The budget: how many threads compute at once in this process, callers included.
int threads();

/// Sets the budget, which is capped by the CPUs that the process may use. Zero restores the
/// default, and a negative count is an Error. `source` is what `thread_settings` shows as the
/// origin.
void set_threads(int count, std::string_view source = "set_threads");

/// Passes on the values of `tf.config.threading`, where zero means unset.
void set_tensorflow_threads(int intra_op, int inter_op);

/// Confines every thread of the process, and its future children, to a list such as "0-3,8".
/// A malformed list, or a CPU that the process may not use, is an Error.
void set_cpus(std::string_view list);

/// A value in force, and how it was chosen.
struct Setting {
  std::string name;
  std::string value;
  std::string source;
  std::vector<std::string> overruled;  ///< One sentence for each request that had no effect.
};

/// The CPUs, the quota, the budget, spinning and pinning.
std::vector<Setting> thread_settings();

}  // namespace headrace
