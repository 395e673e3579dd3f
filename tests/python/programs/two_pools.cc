// An Eigen thread pool, which is what TensorFlow's pools are, beside a team of OpenMP threads.
#include <ctime>
#include <unsupported/Eigen/CXX11/ThreadPool>

static void work() {
  timespec used{};
  for (volatile int sink = 0; used.tv_nsec < 150'000'000; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used)) {
    for (int i = 0; i < 100000; ++i) sink = i;
  }
}

int main() {
  Eigen::ThreadPool pool(2);
  for (int i = 0; i < 2; ++i) pool.Schedule(work);
#pragma omp parallel num_threads(3)
  work();
}
