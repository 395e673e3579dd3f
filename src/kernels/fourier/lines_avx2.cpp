// lines.cpp once more, for CPUs with AVX2 and a fused multiply-add.

#ifdef __x86_64__
#define HEADRACE_LINES_FOR_AVX2
#include "kernels/fourier/lines.cpp"  // NOLINT(bugprone-suspicious-include)
#endif
