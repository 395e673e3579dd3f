// Times one small SavedModel's call: c_call MODEL INPUT_NODE OUTPUT_NODE WIDTH
//
// It prints the median nanoseconds of TF_SessionRun, with the making and deleting of both tensors,
// and one of its results.
// Built with -DWITH_MODEL it then prints those of headrace::Model::run, with which it takes turns.
// bench/run_c_call.py builds it against TensorFlow and against headrace.

#include <tensorflow/c/c_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#ifdef WITH_MODEL
#include <headrace/model.h>
#endif

namespace {

constexpr int kRounds = 40;
constexpr int kCallsInRound = 500;

// Fills the input with a value, which differs at each call, and gives the first of the output.
using Call = std::function<float(float)>;

void check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  std::fprintf(stderr, "c_call: %s\n", TF_Message(status));
  std::exit(1);
}

Call through_c(char** arguments, int64_t width) {
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, arguments[1],
                                                     &tag, 1, graph, nullptr, status);
  check(status);
  const TF_Output input{TF_GraphOperationByName(graph, arguments[2]), 0};
  const TF_Output output{TF_GraphOperationByName(graph, arguments[3]), 0};
  return [=](float value) {
    const int64_t shape[] = {1, width};
    TF_Tensor* row = TF_AllocateTensor(TF_FLOAT, shape, 2, width * sizeof(float));
    std::fill_n(static_cast<float*>(TF_TensorData(row)), width, value);
    TF_Tensor* result = nullptr;
    TF_SessionRun(session, nullptr, &input, &row, 1, &output, &result, 1, nullptr, 0, nullptr,
                  status);
    check(status);
    const float first = *static_cast<float*>(TF_TensorData(result));
    TF_DeleteTensor(result);
    TF_DeleteTensor(row);
    return first;
  };
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int64_t width = std::atoi(argv[4]);
  std::vector<Call> calls = {through_c(argv, width)};
#ifdef WITH_MODEL
  calls.emplace_back(
      [model = headrace::Model(argv[1]),
       row = headrace::Tensor::empty(headrace::DType::F32, {1, width})](float value) {
        std::ranges::fill(row.values<float>(), value);
        headrace::Tensor result;
        model.run({&row, 1}, {&result, 1});
        return *result.data<float>();
      });
#endif
  std::vector<std::vector<double>> times(calls.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t c = 0; c < calls.size(); ++c) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kCallsInRound; ++i) calls[c](static_cast<float>(i) / kCallsInRound);
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      times[c].push_back(taken.count() / kCallsInRound);
    }
  }
  for (size_t c = 0; c < calls.size(); ++c) {
    std::sort(times[c].begin(), times[c].end());
    std::printf("%.0f %.9g\n", times[c][kRounds / 2], calls[c](0.5F));
  }
}
