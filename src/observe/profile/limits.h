#pragma once

namespace headrace::observe {

/// The most that the thread budget can do on this machine.
struct Limits {
  int threads = 1;
  double gflops = 0;  ///< In float32, with fused multiply-adds on registers.
  double gbytes = 0;  ///< Read from main memory, per second.
};

/// Measures them, in a fraction of a second, unless it has done so for the same budget.
Limits machine_limits();

}  // namespace headrace::observe
