/* Short parallel regions with the main thread asleep between them, so that the others wait. */
#include <unistd.h>

int main(void) {
  static volatile int sink;
  for (int round = 0; round < 30; ++round) {
#pragma omp parallel num_threads(2)
    sink = round;
    usleep(40000);
  }
  return 0;
}
