#include "c/config.h"

#include <algorithm>
#include <random>

#include "formats/proto/wire.h"
#include "tensorflow/c/c_api_experimental.h"

struct TF_DeviceList {
  uint64_t incarnation;
};

namespace headrace::c {
namespace {

// Of a ConfigProto.
constexpr int kDeviceCount = 1;
constexpr int kIntraOpThreads = 2;
constexpr int kInterOpThreads = 5;
constexpr int kGpuOptions = 6;
constexpr int kGraphOptions = 10;
constexpr int kOperationTimeout = 11;
// Of a RunOptions.
constexpr int kTraceLevel = 1;
constexpr int kRunTimeout = 2;

template <class T>
T device_fact(int index, TF_Status* status, T value, T otherwise) {
  const auto get = [&] {
    require(index == 0, "there is no device {}; the list has one", index);
    return value;
  };
  return guarded(status, get, otherwise);
}

}  // namespace

// Independent ops share the threads of their run, so a run never has more than intra_op_parallelism
// threads, which keeps within every inter-op count too.
Config parse_config(std::string_view config_proto) {
  Config config;
  parsed("ConfigProto", [&] {
    for (formats::Reader in(config_proto); in.next();) {
      if (in.field() == kIntraOpThreads) config.threads = std::max(in.small_integer(), 0);
      if (in.field() == kOperationTimeout) config.timeout_ms = in.integer();
    }
  });
  return config;
}

int64_t parse_timeout_ms(std::string_view run_options) {
  int64_t timeout = 0;
  parsed("RunOptions", [&] {
    for (formats::Reader in(run_options); in.next();) {
      if (in.field() == kRunTimeout) timeout = in.integer();
    }
  });
  return timeout;
}

TF_DeviceList* new_device_list() {
  static const uint64_t incarnation = uint64_t{std::random_device()()} + 1;
  return new TF_DeviceList{incarnation};
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

void TF_DeleteDeviceList(TF_DeviceList* devices) { delete devices; }
int TF_DeviceListCount(const TF_DeviceList* /*devices*/) { return 1; }

const char* TF_DeviceListName(const TF_DeviceList* /*devices*/, int index, TF_Status* status) {
  return device_fact<const char*>(index, status, kDeviceName, nullptr);
}

const char* TF_DeviceListType(const TF_DeviceList* /*devices*/, int index, TF_Status* status) {
  return device_fact<const char*>(index, status, "CPU", nullptr);
}

// TensorFlow gives every CPU this figure, and holds nothing to it.
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* /*devices*/, int index, TF_Status* status) {
  return device_fact<int64_t>(index, status, int64_t{256} << 20, -1);
}

uint64_t TF_DeviceListIncarnation(const TF_DeviceList* devices, int index, TF_Status* status) {
  return device_fact<uint64_t>(index, status, devices->incarnation, 0);
}

TF_Buffer* TF_CreateConfig(unsigned char uses_xla, unsigned char gpu_memory_grows,
                           unsigned int num_cpu_devices) {
  formats::Writer cpus;
  cpus.add_bytes(1, "CPU");
  cpus.add_integer(2, num_cpu_devices);
  formats::Writer gpu;
  if (gpu_memory_grows != 0) gpu.add_integer(4, 1);
  formats::Writer optimizer;
  optimizer.add_integer(5, uses_xla != 0 ? 1 : -1);
  formats::Writer graph;
  graph.add_message(3, std::move(optimizer));
  formats::Writer config;
  config.add_message(kDeviceCount, std::move(cpus));
  config.add_integer(kInterOpThreads, 1);
  config.add_message(kGpuOptions, std::move(gpu));
  config.add_message(kGraphOptions, std::move(graph));
  return new_buffer(config.str());
}

TF_Buffer* TF_CreateRunOptions(unsigned char traces) {
  constexpr int kFullTrace = 3;
  formats::Writer options;
  if (traces != 0) options.add_integer(kTraceLevel, kFullTrace);
  return new_buffer(options.str());
}
