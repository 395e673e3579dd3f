/* Programs for `headrace hotspots` to sample: target MODE SECONDS [THREADS]. Work is measured in
   CPU time, so that the shares hold on a busy machine. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static double seconds;
static volatile unsigned long sink;

static double cpu_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

/* `salt` keeps the compiler from merging the functions that use this. The clock is read seldom,
   since a busy machine takes the CPU away at that system call, and samples then gather there. */
static inline __attribute__((always_inline)) void burn(double length, unsigned long salt) {
  unsigned long state = sink;
  const double start = cpu_time();
  for (double spent = 0, done = 0; spent < length; spent = cpu_time() - start) {
    const long turns = 100000 + (spent > 0 ? (long)(0.6 * (length - spent) * done / spent) : 0);
    for (long i = 0; i < turns; ++i) state = (state ^ state >> 7) * salt;
    done += (double)turns;
  }
  sink = state;
}

APART void sixty(void) { burn(0.6 * seconds, 60001); }
APART void thirty(void) { burn(0.3 * seconds, 30001); }
APART void ten(void) { burn(0.1 * seconds, 10001); }
APART void work(double length) { burn(length, 77777); }

APART void shares(void) {
  sixty();
  thirty();
  ten();
  ++sink; /* So that the last call is not a jump. */
}

static void* worker(void* unused) {
  pthread_setname_np(pthread_self(), "worker-7");
  work(seconds);
  return unused;
}

static void on_threads(int count) {
  pthread_t threads[64];
  for (int i = 0; i < count; ++i) pthread_create(&threads[i], NULL, worker, NULL);
  for (int i = 0; i < count; ++i) pthread_join(threads[i], NULL);
}

static void on_alarm(int number) {
  work(seconds);
  sink += number;
}

/* Runs a loop that has no unwinding information, under the name `name` in a perf map. */
APART void call_generated(const char* name) {
#if defined(__x86_64__)
  static const unsigned char loop[] = {0x48, 0xFF, 0xCF, 0x75, 0xFB, 0xC3};
#else
  static const unsigned loop[] = {0xF1000400, 0x54FFFFE1, 0xD65F03C0};
#endif
  char* code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, loop, sizeof loop);
  mprotect(code, 4096, PROT_READ | PROT_EXEC);
  __builtin___clear_cache(code, code + sizeof loop);
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE* map = fopen(path, "w");
  fprintf(map, "not a line\n%lx %zx %s\n", (unsigned long)code, sizeof loop, name);
  fclose(map);
  printf("%d\n", getpid());
  while (cpu_time() < seconds) ((void (*)(long))code)(100000000);
}

int main(int argc, char** argv) {
  const char* mode = argv[1];
  seconds = atof(argv[2]);
  if (!strcmp(mode, "shares")) shares();
  if (!strcmp(mode, "threads")) on_threads(argc > 3 ? atoi(argv[3]) : 1);
  if (!strcmp(mode, "generated")) call_generated(argv[3]);
  if (!strcmp(mode, "handler")) {
    signal(SIGALRM, on_alarm);
    raise(SIGALRM);
  }
  if (!strcmp(mode, "fork")) {
    if (fork() == 0) {
      sixty();
      return 0;
    }
    wait(NULL);
    thirty();
  }
  if (!strcmp(mode, "crash")) {
    work(seconds);
    raise(SIGSEGV);
  }
  /* Says that it has started, then works a fifth of the time until SECONDS have passed. */
  if (!strcmp(mode, "serve")) {
    printf("%d\n", getpid());
    fflush(stdout);
    for (const time_t end = time(NULL) + seconds; time(NULL) < end; usleep(80000)) work(0.02);
  }
  return 0;
}
