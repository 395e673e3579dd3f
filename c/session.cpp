// Sessions, and the loading of SavedModels.

#include "headrace/session.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "c/config.h"
#include "c/graph/graph.h"
#include "formats/proto/text_proto.h"

using namespace headrace;
using namespace headrace::c;

struct TF_SessionOptions {
  Config config;
  std::string target;
};

struct TF_Session {
  TF_Session(std::shared_ptr<Graph> shared, Session started, const Config& config)
      : graph(std::move(shared)), session(std::move(started)), timeout_ms(config.timeout_ms) {}

  std::shared_ptr<Graph> graph;
  Session session;
  int64_t timeout_ms;
  std::atomic<bool> is_closed = false;

  /// How much of the graph the session has been given. The graph's mutex guards them.
  size_t known_nodes = 0;
  size_t known_functions = 0;

  /// By the addresses and indices of the feeds, fetches and targets, so that a run spells no name.
  std::map<std::vector<intptr_t>, Session::Callable> callables;
  std::mutex callables_mutex;
};

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostCallables = 256;

struct Request {
  std::span<const TF_Output> feeds;
  std::span<const TF_Output> fetches;
  std::span<const TF_Operation* const> targets;
};

template <class T>
std::span<T> array_at(T* first, int count) {
  require(count == 0 || (count > 0 && first != nullptr), "an array of {} elements is missing",
          count);
  return {first, static_cast<size_t>(count)};
}

const Config& config_of(const TF_SessionOptions* options) {
  static const Config defaults;
  if (options == nullptr) return defaults;
  if (!options->target.empty()) {
    fail(ErrorCode::NotFound,
         "there is no session for the target {}; headrace runs only in this process",
         in_quotes(options->target));
  }
  return options->config;
}

SessionOptions options_for(const Config& config) {
  return {.threads = config.threads, .freezes_variables = true};
}

void extend(TF_Session& session) {
  Graph& graph = *session.graph;
  const std::lock_guard lock(graph.mutex);
  if (session.known_nodes == graph.nodes.size()) return;
  session.session.extend(graph.serialize(session.known_nodes, session.known_functions));
  session.known_nodes = graph.nodes.size();
  session.known_functions = graph.library.functions().size();
}

Session::Callable prepare(TF_Session& session, const Request& request) {
  const auto names_of = [&](std::span<const TF_Output> outputs) {
    std::vector<std::string> names;
    for (const TF_Output output : outputs) {
      session.graph->check(output, ErrorCode::OutOfRange);
      names.push_back(tensor_name(output));
    }
    return names;
  };
  RunSpec spec{names_of(request.feeds), names_of(request.fetches)};
  for (const std::string& fetch : spec.fetches) {
    if (std::ranges::count(spec.feeds, fetch) > 0)
      fail("{} is both fed and fetched", in_quotes(fetch));
  }
  for (const TF_Operation* target : request.targets) {
    session.graph->check(target);
    spec.targets.push_back(target->def.name);
  }
  require(!spec.fetches.empty() || !spec.targets.empty(), "a run needs a fetch or a target");
  extend(session);
  return session.session.prepare(spec);
}

Session::Callable callable_for(TF_Session& session, const Request& request) {
  std::vector<intptr_t> key;
  key.reserve(2 * (request.feeds.size() + request.fetches.size() + 1) + request.targets.size());
  for (const std::span<const TF_Output> outputs : {request.feeds, request.fetches}) {
    key.push_back(std::ssize(outputs));
    for (const TF_Output output : outputs) {
      key.push_back(reinterpret_cast<intptr_t>(output.oper));
      key.push_back(output.index);
    }
  }
  for (const TF_Operation* target : request.targets)
    key.push_back(reinterpret_cast<intptr_t>(target));
  {
    const std::lock_guard lock(session.callables_mutex);
    const auto found = session.callables.find(key);
    if (found != session.callables.end()) return found->second;
  }
  Session::Callable callable = prepare(session, request);
  const std::lock_guard lock(session.callables_mutex);
  // The Session still has the plans of those that were used lately.
  if (session.callables.size() >= kMostCallables) session.callables.clear();
  session.callables.emplace(std::move(key), callable);
  return callable;
}

formats::DataType type_at(TF_Output output) {
  return base_type(output.oper->output_types[output.index]);
}

Tensor feed_value(TF_Output feed, const TF_Tensor* value) {
  if (value == nullptr) fail("the tensor that is fed to {} is null", in_quotes(tensor_name(feed)));
  const formats::DataType given{static_cast<int>(value->type)};
  if (given.code != type_at(feed).code) {
    fail("{} is of {}, but is fed a tensor of {}", in_quotes(tensor_name(feed)),
         type_at(feed).name(), given.name());
  }
  return from_c(*value);
}

void run_until(const TF_Session& session, int64_t timeout_ms, const Session::Callable& callable,
               std::span<const Tensor> feeds, std::span<Tensor> fetches) {
  const Clock::time_point start = timeout_ms > 0 ? Clock::now() : Clock::time_point();
  const auto is_late = [&] {
    return timeout_ms > 0 &&
           std::chrono::duration<double, std::milli>(Clock::now() - start).count() > timeout_ms;
  };
  try {
    callable.run(feeds, fetches, {.interrupted = [&] { return session.is_closed || is_late(); }});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Cancelled || session.is_closed) throw;
    fail(error_code(TF_DEADLINE_EXCEEDED), "the run took more than its {} ms", timeout_ms);
  }
}

std::string read_saved_model(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (exists(folder / "saved_model.pb", ignored)) return read_file(folder / "saved_model.pb");
  if (exists(folder / "saved_model.pbtxt", ignored))
    return formats::text_to_binary(read_file(folder / "saved_model.pbtxt"),
                                   formats::Proto::SavedModel);
  fail(ErrorCode::NotFound, "there is no saved_model.pb or saved_model.pbtxt in {}",
       in_quotes(folder.string()));
}

// The values of a field that holds bytes or messages.
std::vector<std::string_view> fields_of(std::string_view message, int field) {
  std::vector<std::string_view> values;
  for (formats::Reader in(message); in.next();) {
    if (in.field() == field) values.push_back(in.bytes());
  }
  return values;
}

std::string_view meta_graph_tagged(std::string_view saved_model,
                                   const std::vector<std::string>& tags) {
  for (const std::string_view meta_graph : fields_of(saved_model, 2)) {
    std::set<std::string_view> own;
    for (const std::string_view info : fields_of(meta_graph, 1)) {
      for (const std::string_view tag : fields_of(info, 4)) own.insert(tag);
    }
    if (own == std::set<std::string_view>(tags.begin(), tags.end())) return meta_graph;
  }
  fail(ErrorCode::DataLoss, "the model was replaced while it was being loaded");
}

}  // namespace

TF_SessionOptions* TF_NewSessionOptions() { return new TF_SessionOptions; }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }
void TF_SetTarget(TF_SessionOptions* options, const char* target) { options->target = target; }

void TF_SetConfig(TF_SessionOptions* options, const void* proto, size_t length, TF_Status* status) {
  guarded(status, [&] { options->config = parse_config(bytes_at(proto, length)); });
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  const auto start = [&] {
    require(graph != nullptr, "the graph is null");
    const Config& config = config_of(options);
    return new TF_Session(graph->shared, Session(options_for(config)), config);
  };
  return guarded(status, start, nullptr);
}

TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options,
                                         const TF_Buffer* run_options, const char* folder,
                                         const char* const* tags, int num_tags, TF_Graph* graph,
                                         TF_Buffer* meta_graph, TF_Status* status) {
  const auto load = [&] {
    require(graph != nullptr && folder != nullptr, "the graph or the folder is null");
    const Config& config = config_of(options);
    parse_timeout_ms(bytes_of(run_options));
    Graph& shared = *graph->shared;
    const std::lock_guard lock(shared.mutex);
    require(shared.nodes.empty(), "a SavedModel must be loaded into an empty graph");
    const std::span<const char* const> given = array_at(tags, num_tags);
    const std::vector<std::string> names(given.begin(), given.end());
    const std::string saved_model = read_saved_model(folder);
    auto session = std::make_unique<TF_Session>(
        graph->shared, Session::load(folder, names, options_for(config)), config);
    const std::string_view chosen = meta_graph_tagged(saved_model, names);
    for (const std::string_view graph_def : fields_of(chosen, 2))
      import_graph_def(shared, graph_def);
    if (meta_graph != nullptr) fill(meta_graph, chosen);
    session->known_nodes = shared.nodes.size();
    session->known_functions = shared.library.functions().size();
    return session.release();
  };
  return guarded(status, load, nullptr);
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* feeds,
                   TF_Tensor* const* fed, int num_feeds, const TF_Output* fetches,
                   TF_Tensor** fetched, int num_fetches, const TF_Operation* const* targets,
                   int num_targets, TF_Buffer* run_metadata, TF_Status* status) {
  guarded(status, [&] {
    std::ranges::fill(array_at(fetched, num_fetches), nullptr);
    require(session != nullptr, "the session is null");
    if (session->is_closed) fail(ErrorCode::Cancelled, "the session has been closed");
    require(run_metadata == nullptr || run_metadata->data == nullptr,
            "the TF_Buffer for the run's metadata must be empty");
    const int64_t own_timeout =
        run_options == nullptr ? 0 : parse_timeout_ms(bytes_of(run_options));
    const Session::Callable callable =
        callable_for(*session, {array_at(feeds, num_feeds), array_at(fetches, num_fetches),
                                array_at(targets, num_targets)});

    std::vector<Tensor> tensors(num_feeds + num_fetches);
    const std::span<TF_Tensor* const> values = array_at(fed, num_feeds);
    for (int i = 0; i < num_feeds; ++i) tensors[i] = feed_value(feeds[i], values[i]);
    const std::span<Tensor> results = std::span(tensors).subspan(num_feeds);
    run_until(*session, own_timeout > 0 ? own_timeout : session->timeout_ms, callable,
              std::span(tensors).first(num_feeds), results);
    try {
      for (int i = 0; i < num_fetches; ++i)
        fetched[i] = new TF_Tensor(to_c(results[i], type_at(fetches[i])));
    } catch (...) {
      for (int i = 0; i < num_fetches; ++i) delete std::exchange(fetched[i], nullptr);
      throw;
    }
  });
}

void TF_ExtendSession(TF_Session* session, TF_Status* status) {
  guarded(status, [&] { extend(*session); });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  if (session != nullptr) session->is_closed = true;
  set_status(status, TF_OK);
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  delete session;
  set_status(status, TF_OK);
}

TF_DeviceList* TF_SessionListDevices(TF_Session* /*session*/, TF_Status* status) {
  return guarded(status, new_device_list, nullptr);
}
