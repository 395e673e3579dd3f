#pragma once

// A program that runs generated kernels and checks their results. It needs no C library.

#include <stdint.h>

/// As tile::KernelFn.
typedef void Kernel(void* const* table, const int32_t* slots, const int64_t* settings,
                    void* scratch, int64_t begin, int64_t end);

typedef struct {
  const char* start;
  int64_t count;
} Bytes;

typedef struct {
  Kernel* kernel;
  const int32_t* slots;
  const int64_t* settings;
  int64_t scratch_bytes;
  int64_t tasks;
} Launch;

typedef struct {
  const char* name;
  const Bytes* buffers;  ///< What each one holds at first.
  int buffer_count;
  const Launch* launches;
  int launch_count;
  int result;    ///< A position in `buffers`.
  Bytes wanted;  ///< The interpreter's result, as int32 or float32.
  bool is_float;
  double allowed_error;
} Case;

/// write_cases.cpp writes these. The last one has no name.
extern const Case kCases[];

// Each CPU's start-up file supplies these two functions, and calls `check_cases`.

void put_char(char c);
/// Makes any access to 64 KB from an address, which is a multiple of that, end the program.
void forbid(void* address);

/// Prints a line for each case, and then "finished".
void check_cases(void);
