#include "serve/models/repository.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "serve/log.h"
#include "serve/models/folders.h"
#include "serve/models/warm_up.h"

namespace headrace::serve {
namespace {

using namespace std::chrono_literals;

// How long fresh files must stay as they are before they are read.
constexpr auto kSettlingTime = 250ms;
constexpr auto kRetiredPoll = 50ms;
constexpr auto kStartPoll = 250ms;
// Versions and models that have ended stay listed, up to these numbers.
constexpr size_t kRememberedVersions = 100;
constexpr size_t kRememberedModels = 100;
constexpr size_t kMostReloads = 64;

[[noreturn]] void not_found(const std::string& name, std::optional<int64_t> version) {
  // Clients look for these words.
  const std::string shown = printable(name.substr(0, 1024));
  fail(ErrorCode::NotFound, "Servable not found for request: {}",
       version ? fmt::format("Specific({}, {})", shown, *version) : "Latest(" + shown + ')');
}

void require_name(const ModelSpec& spec) {
  require(!spec.name.empty(), "the request has no model_spec with a name");
}

Time next_poll(Duration period) { return period.count() > 0 ? Clock::now() + period : Time::max(); }

}  // namespace

std::string_view name_of(VersionState state) {
  switch (state) {
    case VersionState::Start: return "START";
    case VersionState::Loading: return "LOADING";
    case VersionState::Available: return "AVAILABLE";
    case VersionState::Unloading: return "UNLOADING";
    default: return "END";
  }
}

bool Repository::Served::has_available(std::optional<int64_t> number) const {
  return std::ranges::any_of(slots, [&](const auto& entry) {
    return entry.second.loaded && number.value_or(entry.first) == entry.first;
  });
}

Status Repository::Served::trouble() const {
  for (const auto& [number, slot] : slots) {
    if (slot.status.ok()) continue;
    return {slot.status.code, fmt::format("cannot load version {} of {}: {}", number,
                                          in_quotes(config.name), slot.status.message)};
  }
  if (!complaint.empty()) return {Code::NotFound, complaint};
  return {Code::Unavailable, "the files of " + in_quotes(config.name) + " are still changing"};
}

Repository::Repository(ModelOptions options) : options_(std::move(options)) {
  if (!options_.batches) batching_.most_rows = 1;
  if (!options_.batching_file.empty()) batching_ = read_batching_rules(options_.batching_file);
  if (batching_.asks_for_padding)
    log_line("pad_variable_length_inputs would change answers, so only equal shapes are joined");
  ModelConfigs configs = {{.name = options_.name, .base_path = options_.base_path}};
  if (!options_.config_file.empty()) configs = read_model_configs(options_.config_file);
  apply(configs);
  wait_for_first_versions();
  for (const ModelConfig& config : configs) {
    for (const auto& [label, version] : config.labels) {
      if (options_.labels_may_be_unavailable || models_.at(config.name).has_available(version))
        continue;
      fail(ErrorCode::FailedPrecondition, "label {} of {} names version {}, which is not available",
           in_quotes(label), in_quotes(config.name), version);
    }
  }
  loader_ = std::thread([this] { follow_files(); });
}

Repository::~Repository() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  news_.notify_one();
  loader_.join();
}

VersionPtr Repository::find(const ModelSpec& spec) const {
  require_name(spec);
  std::optional<int64_t> number = spec.version;
  const std::lock_guard lock(mutex_);
  const auto model = models_.find(spec.name);
  if (model == models_.end()) not_found(spec.name, number);
  if (spec.label) {
    const std::map<std::string, int64_t>& labels = model->second.config.labels;
    const auto labelled = labels.find(*spec.label);
    if (labelled == labels.end())
      fail("model {} has no version label {}", in_quotes(spec.name), in_quotes(*spec.label));
    number = labelled->second;
  }
  for (const auto& [each, slot] : model->second.slots) {
    if (slot.loaded && number.value_or(each) == each) return slot.loaded;
  }
  not_found(spec.name, number);
}

std::shared_ptr<Traffic> Repository::traffic_of(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto model = models_.find(name);
  return model == models_.end() ? nullptr : model->second.traffic;
}

std::vector<VersionReport> Repository::versions_of(const ModelSpec& spec) const {
  require_name(spec);
  std::vector<VersionReport> versions;
  const std::lock_guard lock(mutex_);
  if (const auto model = models_.find(spec.name); model != models_.end()) {
    for (const auto& [number, slot] : model->second.slots) {
      if (spec.version.value_or(number) == number) versions.push_back(slot);
    }
  }
  if (versions.empty()) not_found(spec.name, spec.version);
  return versions;
}

std::vector<ModelReport> Repository::reports() const {
  std::vector<ModelReport> reports;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, model] : models_) {
    ModelReport& report = reports.emplace_back(ModelReport{name, model.traffic});
    for (const auto& [number, slot] : model.slots) {
      VersionReport& version = report.versions.emplace_back(slot);
      for (const auto& [label, labelled] : model.config.labels) {
        if (labelled == number) version.labels.push_back(label);
      }
    }
  }
  return reports;
}

bool Repository::is_ready() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(models_, [](const auto& entry) {
    // A model that a reload has just added must not take the others out of service.
    const Served& model = entry.second;
    return !model.is_configured || !model.has_served || model.has_available();
  });
}

void Repository::reload(ModelConfigs configs, std::function<void(Status)> done) {
  std::unique_lock lock(mutex_);
  if (reloads_.size() == kMostReloads) {
    lock.unlock();
    return done({Code::Unavailable, "too many reloads are waiting; try again later"});
  }
  reloads_.push_back({std::move(configs), std::move(done)});
  news_.notify_one();
}

void Repository::wait_for_first_versions() {
  for (auto& [name, model] : models_) {
    for (reconcile(model); !model.has_available(); reconcile(model)) {
      const bool has_hope = std::ranges::any_of(model.slots, [&](const auto& entry) {
        const Slot& slot = entry.second;
        return slot.failures_in_a_row == 0 ||
               (options_.waits_at_start && slot.failures_in_a_row <= options_.load_retries);
      });
      if (model.slots.empty() ? !options_.waits_at_start : !has_hope) throw_status(model.trouble());
      std::this_thread::sleep_for(kStartPoll);
    }
  }
}

void Repository::follow_files() {
  Time version_poll = next_poll(options_.version_poll);
  Time config_poll = options_.config_file.empty() ? Time::max() : next_poll(options_.config_poll);
  std::string last_problem;
  const auto report = [&](const Status& status) {
    if (!status.ok() && status.message != last_problem) log_line(status.message);
    last_problem = status.message;
  };
  while (true) {
    std::vector<Reload> reloads;
    {
      std::unique_lock lock(mutex_);
      const Time limit = Clock::now() + (retired_.empty() ? Duration(1h) : Duration(kRetiredPoll));
      news_.wait_until(lock, std::min({version_poll, config_poll, limit}),
                       [&] { return is_stopping_ || !reloads_.empty(); });
      if (is_stopping_) return;
      reloads.swap(reloads_);
    }
    for (const Reload& reload : reloads)
      reload.done(status_of([&] { apply_and_load(reload.configs); }));
    if (Clock::now() >= config_poll) {
      report(status_of([&] { apply_and_load(read_model_configs(options_.config_file)); }));
      config_poll = next_poll(options_.config_poll);
    }
    if (Clock::now() >= version_poll) {
      const Status status = status_of([&] {
        for (auto& [name, model] : models_) reconcile(model);
      });
      if (!status.ok()) report(status);
      version_poll = next_poll(options_.version_poll);
    }
    free_retired();
  }
}

void Repository::apply(const ModelConfigs& configs) {
  const std::lock_guard lock(mutex_);
  for (auto& [name, model] : models_) model.is_configured = false;
  for (const ModelConfig& config : configs) {
    Served& model = models_[config.name];
    if (config.asks_for_logging && !model.config.asks_for_logging)
      log_line("requests are not logged, whatever the logging_config of " + in_quotes(config.name));
    model.config = config;
    model.is_configured = true;
  }
  if (models_.size() <= configs.size() + kRememberedModels) return;
  std::erase_if(models_, [](const auto& entry) {
    return !entry.second.is_configured && !entry.second.has_available();
  });
}

void Repository::require_labels_available(const ModelConfig& config) const {
  static const Served none;
  const auto found = models_.find(config.name);
  const Served& model =
      found != models_.end() && found->second.is_configured ? found->second : none;
  for (const auto& [label, version] : config.labels) {
    const auto old = model.config.labels.find(label);
    const bool is_new = old == model.config.labels.end();
    if (model.has_available(version) ||
        (is_new ? options_.labels_may_be_unavailable : old->second == version))
      continue;
    fail(ErrorCode::FailedPrecondition,
         "label {} of {} names version {}, which is not available; load the version first",
         in_quotes(label), in_quotes(config.name), version);
  }
}

void Repository::apply_and_load(const ModelConfigs& configs) {
  for (const ModelConfig& config : configs) require_labels_available(config);
  apply(configs);
  // The models that are to go make room first.
  for (const bool is_configured : {false, true}) {
    for (auto& [name, model] : models_) {
      if (model.is_configured == is_configured) reconcile(model);
    }
    free_retired();
  }
  for (const ModelConfig& config : configs) {
    const Served& model = models_.at(config.name);
    if (!model.has_available()) throw_status(model.trouble());
  }
}

void Repository::reconcile(Served& model) {
  const ModelConfig& config = model.config;
  const std::optional<VersionFolders> folders =
      model.is_configured ? list_versions(config.base_path) : VersionFolders();
  VersionFolders wanted = folders.value_or(VersionFolders());
  const std::optional<std::set<int64_t>>& only = config.policy.only;
  std::erase_if(wanted, [&](const auto& entry) { return only && !only->contains(entry.first); });

  std::string complaint;
  if (!folders) {
    complaint = "cannot read the folder " + in_quotes(config.base_path);
  } else if (model.is_configured && folders->empty()) {
    complaint = in_quotes(config.base_path) + " has no saved_model.pb, and no numbered versions";
  } else if (model.is_configured && only && wanted.size() < only->size()) {
    complaint = in_quotes(config.base_path) + " lacks a version that the policy names";
  }
  if (complaint != model.complaint && !complaint.empty()) log_line(complaint);
  model.complaint = complaint;

  // A version that cannot be loaded leaves its place to the next lower one.
  std::set<int64_t> kept;
  for (const auto& [number, path] : wanted) {
    if (kept.size() < config.policy.most && ensure_loaded(model, number, path)) kept.insert(number);
  }
  // What serves now goes only if something replaces it, or if all the versions have been deleted.
  if (kept.empty() && (!folders || !folders->empty())) return;
  for (auto& [number, slot] : model.slots) {
    if (slot.loaded && !kept.contains(number)) retire(model, slot);
  }
}

bool Repository::ensure_loaded(Served& model, int64_t number, const std::string& path) {
  std::unique_lock lock(mutex_);
  if (model.slots.size() >= kRememberedVersions && !model.slots.contains(number)) {
    const auto oldest = std::find_if(model.slots.rbegin(), model.slots.rend(), [](auto& entry) {
      return entry.second.state == VersionState::End || entry.second.state == VersionState::Start;
    });
    if (oldest != model.slots.rend()) model.slots.erase(oldest->first);
  }
  Slot& slot = model.slots[number];
  slot.number = number;
  lock.unlock();
  // Assets have no checksums. If they grow, the version was loaded during a pause in its copying.
  if (is_stopping_ ||
      (slot.loaded && slot.loaded->path() == path && asset_bytes_of(path) <= slot.asset_bytes))
    return slot.loaded != nullptr;

  const Fingerprint files = fingerprint_of(path);
  if (files.hash != slot.failed_files) slot.failures_in_a_row = 0;
  if (slot.failures_in_a_row > options_.load_retries ||
      (slot.failures_in_a_row > 0 && Clock::now() < slot.next_try))
    return slot.loaded != nullptr;
  // Half a vocabulary loads without an error, so files that are still changing are left alone.
  if (files.is_fresh) std::this_thread::sleep_for(kSettlingTime);
  if (!files.is_fresh || fingerprint_of(path).hash == files.hash)
    load(model, slot, path, files.hash);
  return slot.loaded != nullptr;
}

void Repository::load(Served& model, Slot& slot, const std::string& path, size_t files) {
  const std::string title =
      fmt::format("version {} of {}", slot.number, in_quotes(model.config.name));
  if (!slot.loaded) {
    const std::lock_guard lock(mutex_);
    slot.state = VersionState::Loading;
    slot.path = path;
  }
  const Time start = Clock::now();
  const int64_t asset_bytes = asset_bytes_of(path);
  Time warm_up_start;
  VersionPtr version;
  const Status status = status_of([&] {
    version = std::make_shared<const Version>(slot.number, path, options_, batching_);
    warm_up_start = Clock::now();
    if (options_.warms_up)
      run_warm_up_records(*version, options_.warm_up_repeats, [&] { return is_stopping_.load(); });
    if (fingerprint_of(path).hash != files)
      fail(ErrorCode::FailedPrecondition, "its files changed while they were being read");
  });
  const Time end = Clock::now();
  if (status.ok() && slot.loaded) retired_.push_back({model.config.name, slot.loaded});
  {
    const std::lock_guard lock(mutex_);
    slot.status = status;
    if (status.ok()) {
      slot.loaded = version;
      slot.path = path;
      slot.asset_bytes = asset_bytes;
      model.has_served = true;
      slot.loads = {slot.loads.successes + 1, slot.loads.failures, slot.loads.time + (end - start),
                    end - warm_up_start};
    } else {
      ++slot.loads.failures;
    }
    slot.state = slot.loaded ? VersionState::Available : VersionState::End;
  }
  slot.failed_files = files;
  slot.failures_in_a_row = status.ok() ? 0 : slot.failures_in_a_row + 1;
  slot.next_try = end + options_.retry_interval;
  if (status.ok()) {
    log_line(
        fmt::format("{} is available, after {:.2f} s", title, 1e-6 * microseconds_of(end - start)));
  } else {
    log_line(fmt::format("cannot load {}: {}", title, status.message));
  }
}

void Repository::retire(Served& model, Slot& slot) {
  log_line(fmt::format("unloading version {} of {}", slot.number, in_quotes(model.config.name)));
  const std::lock_guard lock(mutex_);
  retired_.push_back({model.config.name, std::exchange(slot.loaded, nullptr)});
  slot.state = VersionState::Unloading;
}

// Freeing a model takes long, so it happens here and not in whichever request leaves it last.
void Repository::free_retired() {
  for (Retired& retired : retired_) {
    if (retired.version.use_count() > 1) continue;
    const int64_t number = std::exchange(retired.version, nullptr)->number();
    const std::lock_guard lock(mutex_);
    const auto model = models_.find(retired.model);
    if (model == models_.end()) continue;
    const auto slot = model->second.slots.find(number);
    if (slot != model->second.slots.end() && slot->second.state == VersionState::Unloading)
      slot->second.state = VersionState::End;
  }
  std::erase_if(retired_, [](const Retired& retired) { return !retired.version; });
}

}  // namespace headrace::serve
