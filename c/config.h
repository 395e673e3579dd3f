#pragma once

// What a session and an eager context have in common: their configuration, and their one device.

#include <cstdint>
#include <string_view>

#include "c/status.h"

namespace headrace::c {

/// What headrace takes from a ConfigProto.
struct Config {
  /// The most threads that a run may use; 0 for the process's whole budget.
  int threads = 0;
  /// 0 for none.
  int64_t timeout_ms = 0;
};
Config parse_config(std::string_view config_proto);
/// The timeout of a RunOptions, or 0.
int64_t parse_timeout_ms(std::string_view run_options);

inline constexpr const char* kDeviceName = "/job:localhost/replica:0/task:0/device:CPU:0";
TF_DeviceList* new_device_list();

}  // namespace headrace::c
