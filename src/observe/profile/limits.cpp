#include "observe/profile/limits.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "base/fork.h"
#include "base/memory.h"
#include "runtime/observer.h"
#include "runtime/pool.h"

namespace headrace::observe {
namespace {

// Each function below runs `rounds` times through enough independent multiply-adds to fill the
// pipelines, and returns the operations done. Assembly keeps the result independent of the
// compiler.
#if defined(__x86_64__)

#define HR_ARITHMETIC_LOOP(clear, instruction, finish)                                         \
  asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12\n" clear                                   \
               "\n.endr\n"                                                                     \
               "1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction                            \
               "\n.endr\n"                                                                     \
               "dec %0\njnz 1b\n" finish                                                       \
               : "+r"(rounds)                                                                  \
               :                                                                               \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

double do_arithmetic(int64_t rounds) {
  const double instructions = 12 * static_cast<double>(rounds);
  if (__builtin_cpu_supports("avx512f")) {
    HR_ARITHMETIC_LOOP("vxorps %%xmm\\r, %%xmm\\r, %%xmm\\r",
                       "vfmadd231ps %%zmm12, %%zmm12, %%zmm\\r", "vzeroupper");
    return 32 * instructions;
  }
  if (__builtin_cpu_supports("fma")) {
    HR_ARITHMETIC_LOOP("vxorps %%xmm\\r, %%xmm\\r, %%xmm\\r",
                       "vfmadd231ps %%ymm12, %%ymm12, %%ymm\\r", "vzeroupper");
    return 16 * instructions;
  }
  HR_ARITHMETIC_LOOP("xorps %%xmm\\r, %%xmm\\r",
                     ".if \\r & 1\nmulps %%xmm12, %%xmm\\r\n.else\naddps %%xmm12, %%xmm\\r\n.endif",
                     "");
  return 4 * instructions;
}

#elif defined(__aarch64__)

double do_arithmetic(int64_t rounds) {
  const double instructions = 16 * static_cast<double>(rounds);
  asm volatile(
      ".irp r,0,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\nmovi v\\r\\().4s, #0\n.endr\n"
      "1:\n.irp r,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      "fmla v\\r\\().4s, v0.4s, v0.4s\n.endr\nsubs %0, %0, #1\nb.ne 1b"
      : "+r"(rounds)
      :
      : "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26",
        "v27", "v28", "v29", "v30", "v31");
  return 8 * instructions;
}

#else
#error "headrace knows x86-64 and AArch64 only"
#endif

/// The best rate of several trials, per nanosecond. `piece` returns the work that it did.
template <class Piece>
double best_rate(Workers& team, int trials, int64_t pieces, const Piece& piece) {
  constexpr double kCyclesOfAPiece = 1e6;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::atomic<double> work = 0;
    const int64_t start = runtime::now();
    team.parallel_for(pieces, kCyclesOfAPiece, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) work += piece(i);
    });
    best = std::max(best, work / static_cast<double>(runtime::now() - start));
  }
  return best;
}

double read_rate(Workers& team) {
  constexpr int64_t kPiece = 1 << 20;
  // Several times the last cache, unless memory is tight.
  const int64_t wanted =
      std::clamp<int64_t>(4 * sysconf(_SC_LEVEL3_CACHE_SIZE) / kPiece, 256, 1024);
  const int64_t pieces =
      std::clamp<int64_t>(static_cast<int64_t>(memory_limit() / 16 / kPiece), 1, wanted);
  const std::shared_ptr<void> memory = allocate(pieces * kPiece);
  const auto start_of = [&](int64_t i) { return static_cast<char*>(memory.get()) + i * kPiece; };
  best_rate(team, 1, pieces, [&](int64_t i) {
    std::memset(start_of(i), 1, kPiece);
    return 0.0;
  });
  // The C library's search is the widest reading loop that this CPU has.
  return best_rate(team, 4, pieces, [&](int64_t i) {
    return std::memchr(start_of(i), 0, kPiece) == nullptr ? double{kPiece} : 0.0;
  });
}

}  // namespace

Limits machine_limits() {
  static AbandonableMutex mutex;
  static Limits known;
  const std::lock_guard lock(mutex);
  if (mutex.was_abandoned()) known = {};
  runtime::Team team;
  if (known.gflops > 0 && known.threads == team.threads()) return known;
  constexpr int64_t kRounds = 50'000;
  known = {team.threads(),
           best_rate(team, 8, int64_t{32} * team.threads(),
                     [](int64_t) { return do_arithmetic(kRounds); }),
           read_rate(team)};
  return known;
}

}  // namespace headrace::observe
