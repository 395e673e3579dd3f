#include "fallback.h"

#include "tensorflow.h"
#include "variables.h"

namespace headrace::python {
namespace {

/// `runner` may hold None, which stands for a confined runner that is not made yet.
Fallback::Description describe(nb::object& runner, const std::string& node) {
  const WithGil gil;
  if (runner.is_none()) runner = nb::module_::import_("headrace._api").attr("confined_runner")();
  const nb::object answer = runner.attr("describe")(nb::bytes(node.data(), node.size()));
  Fallback::Description description = {.is_stateful = nb::cast<bool>(answer[1])};
  for (const nb::handle output : nb::object(answer[0])) {
    description.outputs.push_back(
        {nb::str(nb::object(output[0])).c_str(), nb::cast<int>(output[1])});
  }
  return description;
}

/// Copies both ways, because each side may keep what it is given and the engine may write to it.
std::vector<Tensor> run_op(const nb::object& runner, const std::string& node,
                           const std::string& library, std::span<const Tensor> inputs) {
  nb::list arguments;
  for (const Tensor& input : inputs) arguments.append(to_tensorflow(input.clone()));
  const nb::object results = runner.attr("run")(
      nb::bytes(node.data(), node.size()), nb::bytes(library.data(), library.size()), arguments);
  std::vector<Tensor> outputs;
  for (const nb::handle result : results) outputs.push_back(from_tensorflow(result).clone());
  return outputs;
}

/// The op may use the call's variables, as an input pipeline that reads a step counter does.
std::vector<Tensor> run(const nb::object& runner, const std::string& node,
                        const std::string& library, std::span<const Tensor> inputs) {
  const WithGil gil;
  // The engine has committed its writes before Python code, and reads the variables again after it.
  Visit* own = Visit::innermost();
  const bool leaves =
      own != nullptr &&
      nb::cast<bool>(runner.attr("runs_python")(nb::bytes(node.data(), node.size())));
  if (leaves) own->leave();
  Visit* visit = Visit::current();
  const bool paused = visit != nullptr && visit->pause();
  try {
    std::vector<Tensor> outputs = run_op(runner, node, library, inputs);
    if (paused) visit->resume();
    if (leaves) own->enter();
    return outputs;
  } catch (const nb::python_error& error) {
    // The engine keeps the writes that came before the end of an iterator.
    const nb::object code = nb::getattr(error.value(), "error_code", nb::none());
    if (visit == nullptr || !code.equal(nb::int_(static_cast<int>(ErrorCode::OutOfRange)))) throw;
    throw Error(ErrorCode::OutOfRange, nb::str(error.value().attr("message")).c_str());
  }
}

}  // namespace

Fallback fallback_through(nb::object runner) {
  const std::shared_ptr<nb::object> shared = share(std::move(runner));
  return {
      .describe = [shared](const std::string& node) { return describe(*shared, node); },
      .run = [shared](
                 const std::string& node, const std::string& library,
                 std::span<const Tensor> inputs) { return run(*shared, node, library, inputs); }};
}

Fallback fallback_for_files() { return fallback_through(nb::none()); }

}  // namespace headrace::python
