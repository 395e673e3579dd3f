#include "check.h"

enum { kRegions = 8, kRegionBytes = 1 << 20, kGuardBytes = 1 << 16 };

/// Each buffer lies at the end of a region, so a kernel that reaches past it is stopped.
static struct {
  alignas(kGuardBytes) char room[kRegionBytes];
  char guard[kGuardBytes];
} regions[kRegions];

static void print(const char* text) {
  while (*text != 0) put_char(*text++);
}

static void print_number(int64_t number) {
  if (number >= 10) print_number(number / 10);
  put_char((char)('0' + number % 10));
}

static char* room_for(int region, int64_t bytes) {
  if (region >= kRegions || bytes > kRegionBytes) {
    print("the case is too large for check.c\n");
    __builtin_trap();
  }
  return regions[region].room + kRegionBytes - bytes;
}

static bool is_wanted(const Case* one, const char* result, int64_t offset) {
  union {
    int32_t integer;
    float real;
  } got, wanted;
  __builtin_memcpy(&got, result + offset, sizeof(got));
  __builtin_memcpy(&wanted, one->wanted.start + offset, sizeof(wanted));
  if (!one->is_float) return got.integer == wanted.integer;
  return __builtin_fabs((double)got.real - wanted.real) <= one->allowed_error;
}

/// Runs a case, and gives the first element of its result that is wrong, or -1.
static int64_t first_difference(const Case* one) {
  void* table[kRegions];
  for (int b = 0; b < one->buffer_count; ++b) {
    const Bytes bytes = one->buffers[b];
    char* copy = room_for(b, bytes.count);
    for (int64_t i = 0; i < bytes.count; ++i) copy[i] = bytes.start[i];
    table[b] = copy;
  }
  for (int l = 0; l < one->launch_count; ++l) {
    const Launch* launch = &one->launches[l];
    char* scratch = room_for(one->buffer_count, launch->scratch_bytes);
    for (int64_t i = 0; i < launch->scratch_bytes; ++i) scratch[i] = (char)0xFF;
    launch->kernel(table, launch->slots, launch->settings, scratch, 0, launch->tasks);
  }
  for (int64_t offset = 0; offset < one->wanted.count; offset += 4) {
    if (!is_wanted(one, table[one->result], offset)) return offset / 4;
  }
  return -1;
}

void check_cases(void) {
  for (int r = 0; r < kRegions; ++r) forbid(regions[r].guard);
  for (const Case* one = kCases; one->name != nullptr; ++one) {
    print("case ");
    print(one->name);
    const int64_t element = first_difference(one);
    if (element >= 0) {
      print(" differs at element ");
      print_number(element);
    } else {
      print(" agrees");
    }
    print("\n");
  }
  print("finished\n");
}
