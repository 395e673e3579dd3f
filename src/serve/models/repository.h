#pragma once

// The models of a server, and the thread that loads and unloads their versions.

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/models/version.h"
#include "serve/monitor/traffic.h"

namespace headrace::serve {

/// The values are those of the protocol.
enum class VersionState : uint8_t {
  Start = 10,
  Loading = 20,
  Available = 30,
  Unloading = 40,
  End = 50,
};
/// "AVAILABLE", for instance.
std::string_view name_of(VersionState state);

struct LoadHistory {
  int64_t successes = 0;
  int64_t failures = 0;
  /// Of the loads that succeeded.
  Duration time{};
  Duration last_warm_up{};
};

struct VersionReport {
  int64_t number = 0;
  std::string path;
  VersionState state = VersionState::Start;
  /// Why it could not be loaded.
  Status status;
  /// Null unless it is available.
  VersionPtr loaded;
  std::vector<std::string> labels;
  LoadHistory loads;
};

struct ModelReport {
  std::string name;
  std::shared_ptr<Traffic> traffic;
  /// From the highest down.
  std::vector<VersionReport> versions;
};

/// Thread-safe.
class Repository {
 public:
  /// Returns once every model has a version available, and from then on follows the files. Throws
  /// if the configuration is bad, or if a model cannot be loaded.
  explicit Repository(ModelOptions options);
  Repository(const Repository&) = delete;
  Repository& operator=(const Repository&) = delete;
  ~Repository();

  /// The version that is to answer. Throws NotFound, or InvalidArgument for an unknown label.
  VersionPtr find(const ModelSpec& spec) const;
  /// Null for a name that no configuration has had.
  std::shared_ptr<Traffic> traffic_of(std::string_view name) const;
  /// The state of all a model's versions, or of the one that `spec` gives by number.
  std::vector<VersionReport> versions_of(const ModelSpec& spec) const;
  std::vector<ModelReport> reports() const;
  /// False while a model that has been in service has no version available.
  bool is_ready() const;

  /// Replaces the list of models. `done` is called, on any thread, once the new ones are loaded.
  void reload(ModelConfigs configs, std::function<void(Status)> done);

 private:
  struct Slot : VersionReport {
    /// The files with which the last load failed, how often, and when to try them again.
    size_t failed_files = 0;
    int failures_in_a_row = 0;
    Time next_try;
    /// The size of the loaded version's assets when they were read.
    int64_t asset_bytes = 0;
  };
  struct Served {
    ModelConfig config;
    bool is_configured = true;
    bool has_served = false;
    std::map<int64_t, Slot, std::greater<>> slots;
    std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>();
    /// What was last logged about its folder.
    std::string complaint;

    bool has_available(std::optional<int64_t> number = {}) const;
    /// Why no version is available.
    Status trouble() const;
  };
  struct Reload {
    ModelConfigs configs;
    std::function<void(Status)> done;
  };
  /// A version that no new request gets, and that is freed when the last one has left it.
  struct Retired {
    std::string model;
    VersionPtr version;
  };

  void wait_for_first_versions();
  void follow_files();
  void apply(const ModelConfigs& configs);
  void require_labels_available(const ModelConfig& config) const;
  void apply_and_load(const ModelConfigs& configs);
  void reconcile(Served& model);
  bool ensure_loaded(Served& model, int64_t number, const std::string& path);
  void load(Served& model, Slot& slot, const std::string& path, size_t files);
  void retire(Served& model, Slot& slot);
  void free_retired();

  ModelOptions options_;
  BatchingRules batching_;
  /// Only the loading thread changes the models, so it needs this for writing alone.
  mutable std::mutex mutex_;
  std::map<std::string, Served, std::less<>> models_;
  std::vector<Retired> retired_;
  std::vector<Reload> reloads_;
  std::atomic<bool> is_stopping_ = false;
  std::condition_variable news_;
  std::thread loader_;
};

}  // namespace headrace::serve
