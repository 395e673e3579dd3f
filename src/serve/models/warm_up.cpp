#include "serve/models/warm_up.h"

#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "formats/checkpoints/crc32c.h"
#include "formats/models/model_file.h"

namespace headrace::serve {
namespace {

constexpr size_t kMostRecords = 1000;
constexpr int64_t kMostBytes = formats::kMaxMessageSize;

// The kinds of PredictionLog.
enum LogKind : uint8_t { kClassify = 2, kRegress = 3, kMultiInference = 4, kPredict = 6 };

/// A TFRecord file has a length and then that many bytes, each followed by its checksum.
std::vector<std::string_view> records_in(std::string_view file) {
  const auto checked = [&](uint64_t size) {
    const std::string_view bytes = formats::take_bytes(file, size);
    if (formats::take_fixed32(file) != formats::masked(formats::crc32c(bytes)))
      formats::damaged("a checksum is wrong; it must be an uncompressed TFRecord file");
    return bytes;
  };
  std::vector<std::string_view> records;
  while (!file.empty()) {
    require(records.size() < kMostRecords, "it has more than {} records", kMostRecords);
    uint64_t size = 0;
    checked(sizeof size).copy(reinterpret_cast<char*>(&size), sizeof size);
    records.push_back(checked(size));
  }
  return records;
}

void run_record(const Version& version, std::string_view record,
                const std::function<bool()>& interrupted) {
  int kind = 0;
  std::string_view bytes;
  for (formats::Reader log(record); log.next();) {
    if (log.field() == 1) continue;  // Its metadata.
    kind = log.field();
    for (formats::Reader entry = log.message(); entry.next();) {
      if (entry.field() == 1) bytes = entry.bytes();
    }
  }
  if (kind == kPredict) {
    const PredictRequest request = read_predict_request(bytes, kMostBytes);
    const EndpointPtr endpoint = version.endpoint(request.spec.signature, Task::Predict);
    endpoint->run(endpoint->inputs_for(request), interrupted);
    return;
  }
  if (kind != kClassify && kind != kRegress && kind != kMultiInference) {
    fail(ErrorCode::Unimplemented,
         "a record is not a predict_log, classify_log, regress_log or multi_inference_log");
  }
  const ExamplesRequest request =
      kind == kMultiInference
          ? read_multi_inference_request(bytes)
          : read_examples_request(bytes, kind == kClassify ? Task::Classify : Task::Regress);
  request.examples.claimed_bytes(kMostBytes);
  const Tensor examples = request.examples.joined();
  for (const auto& [task, spec] : request.tasks) {
    const EndpointPtr endpoint = version.endpoint(spec.signature, task);
    result_message(task, endpoint->outputs(), endpoint->run({&examples, 1}, interrupted),
                   examples.size());
  }
}

}  // namespace

void run_warm_up_records(const Version& version, int repeats,
                         const std::function<bool()>& interrupted) {
  // The folder of an archive is the one that it has been unpacked into.
  const std::string path =
      formats::identify_model(version.path()).folder + "/assets.extra/tf_serving_warmup_requests";
  if (!std::filesystem::exists(path)) return;
  try {
    const std::string file = read_file(path);
    for (const std::string_view record : records_in(file)) {
      for (int i = 0; i < repeats && !interrupted(); ++i) run_record(version, record, interrupted);
    }
  } catch (const Error& error) {
    fail(error.code(), "cannot warm up with {}: {}", in_quotes(path), error.what());
  }
}

}  // namespace headrace::serve
