#include "headrace/session.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "fallback.h"
#include "module.h"

namespace headrace::python {
namespace {

using Names = std::vector<std::string>;

/// One set of feeds and fetches, on NumPy values.
struct SessionRun {
  Session::Callable callable;
  RunSpec spec;

  nb::list run(const nb::list& values) const {
    if (values.size() != spec.feeds.size()) {
      throw Error(ErrorCode::Internal, "a run was given the wrong number of feeds");
    }
    std::vector<Tensor> feeds;
    std::vector<nb::object> keepers;
    feeds.reserve(values.size());
    keepers.reserve(values.size());
    for (const nb::handle value : values) {
      // An array of objects holds strings, even if it is empty.
      const bool is_text = nb::cast<bool>(value.attr("dtype").attr("hasobject"));
      Borrowed feed = from_numpy(value, is_text ? std::optional(DType::String) : std::nullopt,
                                 spec.feeds[feeds.size()]);
      feeds.push_back(std::move(feed.tensor));
      keepers.push_back(std::move(feed.keeper));
    }
    std::vector<Tensor> fetches(spec.fetches.size());
    const auto work = [&](const RunOptions& options) { callable.run(feeds, fetches, options); };
    Signals signals;
    without_gil([&] { signals.run(std::cref(work)); });

    nb::list results;
    for (const Tensor& fetch : fetches) {
      const nb::object array = to_numpy(fetch);
      results.append(fetch.rank() == 0 ? nb::object(array[nb::tuple()]) : array);
    }
    return results;
  }
};

}  // namespace

void bind_session(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SessionRun>(module, "SessionRun")
      .def("__call__", &SessionRun::run)
      .def_prop_ro("fallback_ops",
                   [](const SessionRun& run) { return run.callable.fallback_ops(); });
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* session, int threads, nb::object runner) {
            new (session)
                Session({.threads = threads, .fallback = fallback_through(std::move(runner))});
          },
          "threads"_a, "runner"_a)
      .def("extend",
           [](const Session& session, const nb::bytes& graph_def) {
             const std::string_view bytes = view_of(graph_def);
             without_gil([&] { session.extend(bytes); });
           })
      .def(
          "prepare",
          [](const Session& session, Names feeds, Names fetches, Names targets) {
            RunSpec spec{std::move(feeds), std::move(fetches), std::move(targets)};
            Session::Callable callable = without_gil([&] { return session.prepare(spec); });
            return SessionRun{std::move(callable), std::move(spec)};
          },
          "feeds"_a, "fetches"_a, "targets"_a);
}

}  // namespace headrace::python
