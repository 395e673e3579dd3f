// Preloaded into a process under test, to bring about what is otherwise a matter of luck.
//
//   SIGNAL_AT=N SIGNAL=S   Sends the process signal S just before its Nth change to a folder, or
//                          large write to a file.
//   PLAIN_FILE_SYSTEM=1    There are no hard links, and no files without a name.
//   fail_allocation(N)     The Nth call of malloc from now on fails.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int events;
static atomic_long allocations_left;

static void count_event(void) {
  const char* at = getenv("SIGNAL_AT");
  if (at != NULL && ++events == atoi(at)) kill(getpid(), atoi(getenv("SIGNAL")));
}

static int refuse(void) {
  errno = EOPNOTSUPP;
  return -1;
}

int open(const char* path, int flags, ...) {
  const int is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  const int mode = is_nameless || (flags & O_CREAT) ? va_arg(rest, int) : 0;
  va_end(rest);
  if (is_nameless && getenv("PLAIN_FILE_SYSTEM")) return refuse();
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

ssize_t write(int file, const void* bytes, size_t count) {
  if (file > STDERR_FILENO && count > 1000) count_event();
  return syscall(SYS_write, file, bytes, count);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  if (getenv("PLAIN_FILE_SYSTEM")) return refuse();
  count_event();
  return syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char* from, const char* to) {
  count_event();
  return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlink(const char* path) {
  count_event();
  return syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}

// Returns how many calls were left before the last failure that was asked for.
long fail_allocation(long nth) { return atomic_exchange(&allocations_left, nth); }

void* __libc_malloc(size_t bytes);

void* malloc(size_t bytes) {
  if (allocations_left > 0 && --allocations_left == 0) {
    errno = ENOMEM;
    return NULL;
  }
  return __libc_malloc(bytes);
}
