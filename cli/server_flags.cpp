#include "cli/server_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/text.h"
#include "formats/models/model_file.h"
#include "formats/tensors/numbers.h"
#include "headrace/threads.h"
#include "serve/codecs/config.h"
#include "serve/log.h"

namespace headrace::cli {
namespace {

using namespace std::chrono_literals;
using Setter = std::function<void(const std::string&)>;

// The flags of tensorflow_model_server that tune parts which headrace does not have.
constexpr auto kWithoutEffect = std::to_array<std::string_view>({
    "--enable_profiler",
    "--flush_filesystem_caches",
    "--grpc_max_threads",
    "--mixed_precision",
    "--num_load_threads",
    "--num_tflite_interpreters_per_pool",
    "--num_tflite_pools",
    "--num_unload_threads",
    "--per_process_gpu_memory_fraction",
    "--platform_config_file",
    "--prefer_tflite_model",
    "--remove_unused_fields_from_bundle_metagraph",
    "--rest_api_num_threads",
    "--skip_initialize_tpu",
    "--tensorflow_session_config_file",
    "--thread_pool_factory_config_file",
    "--use_alts_credentials",
    "--xla_cpu_compilation_enabled",
    "--xla_gpu_compilation_enabled",
});

int64_t number_in(const std::string& text, int64_t least, int64_t most) {
  const std::optional<uint64_t> value = formats::parse_unsigned(text);
  if (!value || std::cmp_less(*value, least) || std::cmp_greater(*value, most)) {
    throw UsageError(
        fmt::format("expected a whole number from {} to {}, got {}", least, most, in_quotes(text)));
  }
  return static_cast<int64_t>(*value);
}

Setter text_into(std::string& target) {
  return [&target](const std::string& text) { target = text; };
}

Setter bool_into(bool& target) {
  return [&target](const std::string& text) {
    const std::string word = lower_case(text);
    target = word == "true" || word == "1";
    if (!target && word != "false" && word != "0")
      throw UsageError("expected true or false, got " + in_quotes(text));
  };
}

template <class Integer>
Setter number_into(Integer& target, int64_t least = 0, int64_t most = INT32_MAX) {
  return [&target, least, most](const std::string& text) {
    target = static_cast<Integer>(number_in(text, least, most));
  };
}

/// To TensorFlow Serving, a negative number also means "never" or "automatic".
template <class Target, class Unit>
Setter amount_into(Target& target, Unit unit, int64_t most = INT32_MAX) {
  return [&target, unit, most](const std::string& text) {
    const bool is_negative = text.starts_with('-');
    const int64_t amount = number_in(text.substr(is_negative ? 1 : 0), 0, most);
    target = (is_negative ? 0 : amount) * unit;
  };
}

/// The last value wins, since a container's own flags come before the user's.
void add(Command& command, std::string names, std::string value_name, std::string help,
         Setter set) {
  command.add({std::move(names), std::move(value_name), std::move(help), std::move(set), true});
}

std::vector<std::string> listed(const std::string& list) {
  std::vector<std::string> names;
  for (const std::string& name : split_text(list, ',')) {
    if (!trimmed(name).empty()) names.emplace_back(trimmed(name));
  }
  return names;
}

}  // namespace

bool runs_as_tensorflow_server() {
  return std::string_view(program_invocation_short_name) == "tensorflow_model_server";
}

ServerFlags::ServerFlags(Command& command) {
  if (runs_as_tensorflow_server()) {
    options_.host = "*";
    options_.rest_port = 0;
    options_.serves_metrics = false;
    options_.serves_grpc_health = false;
    options_.models.batches = false;
    options_.models.load.tags = {"serve"};
  }
  command.argument("MODEL",
                   "A SavedModel, a folder of numbered versions, a Keras file or an archive",
                   model_, false);
  add_model_flags(command);
  add_network_flags(command);
  add_limits(command);
}

void ServerFlags::add_model_flags(Command& command) {
  serve::ModelOptions& models = options_.models;
  add(command, "--model_name", "NAME", "The model's name in requests (that of MODEL, or default)",
      [this](const std::string& name) { name_ = name; });
  add(command, "--model_base_path", "DIR", "As MODEL, but wait for it if it is missing or broken",
      text_into(models.base_path));
  add(command, "--model_config_file", "FILE", "Several models, with version policies and labels",
      text_into(models.config_file));
  add(command, "--model_config_file_poll_wait_seconds", "N",
      "How often to read it again (0: never)", amount_into(models.config_poll, 1s));
  add(command, "--file_system_poll_wait_seconds", "N", "How often to look for new versions (1)",
      amount_into(models.version_poll, 1s));
  add(command, "--allow_version_labels_for_unavailable_models", "BOOL",
      "Let a new label name a version that is not loaded",
      bool_into(models.labels_may_be_unavailable));
  add(command, "--max_num_load_retries", "N", "Retries of a version whose files stay the same (5)",
      amount_into(models.load_retries, 1));
  add(command, "--load_retry_interval_micros", "N", "The pause between those (a minute)",
      amount_into(models.retry_interval, 1us, int64_t{1} << 50));
  add(command, "--saved_model_tags,--tags", "TAG,...", "A SavedModel's tag set (serve)",
      [&models](const std::string& list) { models.load.tags = listed(list); });
  command.flag("--follow-links", "Let models read assets that are links to anywhere",
               models.load.follow_links);
  add(command, "--precision", "NAME",
      "int8, int8-weights, int4-weights or bfloat16 (the graph's own types)",
      [&models](const std::string& name) { models.load.precision = parse_precision(name); });
  add(command, "--keep", "LAYER,...", "The layers that --precision leaves alone",
      [&keep = models.load.keep](const std::string& list) {
        std::ranges::move(listed(list), std::back_inserter(keep));
      });
  add(command, "--enable_model_warmup", "BOOL", "Compile, and run warm-up records, at load (true)",
      bool_into(models.warms_up));
  add(command, "--num_request_iterations_for_warmup", "N", "How often to run each record (1)",
      amount_into(models.warm_up_repeats, 1));
  add(command, "--enable_signature_method_name_check", "BOOL",
      "Refuse a signature that was saved for another method",
      bool_into(models.checks_method_names));
  add(command, "--enable_batching", "BOOL",
      fmt::format("Join waiting requests where that is proved safe ({})", models.batches),
      bool_into(models.batches));
  add(command, "--batching_parameters_file", "FILE", "Sizes and waits for batches",
      text_into(models.batching_file));
  add(command, "--enable_per_model_batching_parameters", "BOOL",
      "Read batching_params.pbtxt in each version", bool_into(models.has_batching_per_model));
  add(command, "--tensorflow_intra_op_parallelism", "N",
      "The thread budget, unless --threads is given", amount_into(intra_op_threads_, 1));
  add(command, "--tensorflow_inter_op_parallelism", "N", "The most ops that run side by side",
      amount_into(inter_op_threads_, 1));
  add(command, "--tensorflow_session_parallelism", "N", "Both of those",
      amount_into(session_threads_, 1));
}

void ServerFlags::add_network_flags(Command& command) {
  constexpr int kHighestPort = 65535;
  add(command, "--host", "ADDRESS",
      fmt::format("Where to listen; * is every interface ({})", options_.host),
      text_into(options_.host));
  add(command, "--port", "PORT", "The gRPC port; 0 is none (8500)",
      number_into(options_.grpc_port, 0, kHighestPort));
  add(command, "--rest_api_port", "PORT",
      fmt::format("The REST port; 0 is none ({})", options_.rest_port),
      number_into(options_.rest_port, 0, kHighestPort));
  add(command, "--grpc_socket_path", "PATH", "Also serve gRPC on this Unix socket",
      text_into(options_.socket_path));
  add(command, "--ssl_config_file", "FILE", "Keys and certificates for gRPC over TLS",
      text_into(options_.ssl_file));
  add(command, "--grpc_channel_arguments", "KEY=N,...",
      "grpc.max_connection_age_ms and grpc.max_concurrent_streams",
      [this](const std::string& list) { read_channel_arguments(list); });
  add(command, "--enable_grpc_healthcheck_service", "BOOL",
      fmt::format("Serve grpc.health.v1 ({})", options_.serves_grpc_health),
      bool_into(options_.serves_grpc_health));
  add(command, "--enable_serialization_as_tensor_content", "BOOL",
      "Give gRPC's outputs as bytes, and not in typed fields",
      bool_into(options_.replies_with_tensor_content));
  add(command, "--rest_api_enable_cors_support", "BOOL",
      "Let pages of any origin call the REST port", bool_into(options_.allows_cors));
  add(command, "--monitoring_config_file", "FILE",
      "Whether and where to serve Prometheus's metrics", text_into(options_.monitoring_file));
  add(command, "--allow_remote_reload", "BOOL", "Let clients on other machines replace the models",
      bool_into(options_.allows_remote_reload));
}

void ServerFlags::add_limits(Command& command) {
  serve::Limits& limits = options_.limits;
  const auto positive_milliseconds = [](serve::Duration& target) {
    return [&target](const std::string& text) { target = number_in(text, 1, INT32_MAX) * 1ms; };
  };
  add(command, "--rest_api_timeout_in_ms", "N", "The deadline of a REST request (30000)",
      amount_into(limits.rest_timeout, 1ms));
  add(command, "--max_request_bytes", "N", "The largest request, also when unpacked (256 MiB)",
      number_into(limits.request_bytes, 1));
  add(command, "--max_queued_requests", "N", "The most that wait for one signature (1024)",
      number_into(limits.queued_requests, 1));
  add(command, "--max_connections", "N", "The most connections at once (10000)",
      number_into(limits.connections, 1));
  add(command, "--slow_client_timeout_in_ms", "N", "How long a client may stall (30000)",
      positive_milliseconds(limits.slow_client));
  add(command, "--idle_timeout_in_ms", "N", "How long a connection may lie unused (900000)",
      positive_milliseconds(limits.idle_connection));
}

void ServerFlags::read_channel_arguments(const std::string& list) {
  for (const std::string& argument : listed(list)) {
    const std::string key = argument.substr(0, argument.find('='));
    const std::string value = argument.substr(std::min(key.size() + 1, argument.size()));
    if (key == "grpc.max_connection_age_ms") {
      amount_into(options_.limits.connection_age, 1ms)(value);
    } else if (key == "grpc.max_concurrent_streams") {
      number_into(options_.limits.streams, 1)(value);
    } else {
      without_effect_.insert(key);
    }
  }
}

std::vector<std::string> ServerFlags::in_usual_form(std::vector<std::string> words,
                                                    const Command& command) {
  std::vector<std::string> usual;
  bool is_value = false;
  for (std::string& word : words) {
    const std::string name = word.substr(0, word.find('='));
    const auto option = std::ranges::find_if(command.options(), [&](const Option& each) {
      return !each.is_positional() && std::ranges::count(split_text(each.names, ','), name) > 0;
    });
    const bool is_known = option != command.options().end();
    const bool is_bare = name == word;
    if (std::exchange(is_value, false) || word == "--help" || word == "-h") {
      usual.push_back(std::move(word));
    } else if (is_known && is_bare && option->value_name == "BOOL") {
      usual.push_back(name + "=true");
    } else if (std::ranges::count(kWithoutEffect, name) > 0 ||
               (!is_known && runs_as_tensorflow_server())) {
      // Without the authentication that it asks for, anyone could call.
      if (name == "--use_alts_credentials" &&
          (is_bare || lower_case(word).ends_with("=true") || word.ends_with("=1")))
        throw UsageError("headrace has no ALTS; use TLS, with --ssl_config_file");
      without_effect_.insert(name);
    } else if (!is_known || word != name + '=') {
      is_value = is_known && is_bare && !option->value_name.empty();
      usual.push_back(std::move(word));
    }
  }
  return usual;
}

void ServerFlags::choose_model() {
  serve::ModelOptions& models = options_.models;
  const bool has_flag = !models.base_path.empty() || !models.config_file.empty();
  if (model_.empty() && !has_flag)
    throw UsageError("give MODEL, --model_base_path or --model_config_file");
  if (!model_.empty() && has_flag) {
    throw UsageError("both " + in_quotes(model_) + " and --model_" +
                     (models.base_path.empty() ? "config_file" : "base_path") + " name a model");
  }
  if (!models.config_file.empty()) return;
  serve::require_local_path(has_flag ? models.base_path : model_);
  std::filesystem::path path =
      std::filesystem::absolute(has_flag ? models.base_path : model_).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (!has_flag) {
    // This says what a path that is no model is instead.
    const formats::ModelFile file = formats::identify_model(model_);
    if (file.kind != formats::ModelKind::SavedModel) {
      throw Error(ErrorCode::InvalidArgument,
                  in_quotes(model_) + " is not a SavedModel, so it has no signatures to serve");
    }
    if (std::filesystem::equivalent(file.file, path)) path = path.parent_path();
    // An archive or a Keras file is named without its endings, such as .tar.gz.
    const std::filesystem::path stem = path.stem().extension() == ".tar" ? path.stem() : path;
    models.name = std::filesystem::is_directory(path) ? path.filename() : stem.stem();
    models.waits_at_start = false;
  }
  models.base_path = path;
  if (name_) models.name = *name_;
}

serve::ServerOptions ServerFlags::options() {
  serve::ModelOptions& models = options_.models;
  if (!models.batches && (!models.batching_file.empty() || models.has_batching_per_model))
    throw UsageError("batching parameters need --enable_batching");
  if (options_.grpc_port == 0 && options_.rest_port == 0 && options_.socket_path.empty())
    throw UsageError("both ports are 0, and there is no --grpc_socket_path");
  if (options_.grpc_port != 0 && options_.grpc_port == options_.rest_port)
    throw UsageError("--port and --rest_api_port are the same");
  if (session_threads_ > 0 && intra_op_threads_ > 0 && inter_op_threads_ > 0) {
    throw UsageError(
        "give --tensorflow_session_parallelism, or the intra-op and inter-op flags, but not all");
  }
  choose_model();
  set_tensorflow_threads(intra_op_threads_ > 0 ? intra_op_threads_ : session_threads_,
                         inter_op_threads_ > 0 ? inter_op_threads_ : session_threads_);
  models.warm_up_repeats = std::max(models.warm_up_repeats, 1);
  std::string names;
  for (const std::string& name : without_effect_) names += (names.empty() ? "" : ", ") + name;
  if (!names.empty()) serve::log_line("these have no meaning here, and are ignored: " + names);
  return options_;
}

}  // namespace headrace::cli
