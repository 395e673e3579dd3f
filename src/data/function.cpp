#include "data/function.h"

#include "runtime/pool.h"

namespace headrace::data {

Function::Call Function::start(Element element, const Place& place) {
  Call call{std::move(element.cut_out()), std::move(element.origin)};
  for (const Argument& capture : options_.captures) call.inputs.push_back(place.value_of(capture));
  if (options_.nonce) call.inputs.push_back(Tensor::of<uint64_t>({calls_++, *options_.nonce}));
  return call;
}

void Function::run(Call& call, Workers& workers) const {
  if (!options_.model) return;
  const RunOptions polling{.interrupted = [&workers] {
    workers.poll();
    return false;
  }};
  call.outputs.resize(options_.model->outputs().size());
  try {
    options_.model->run(call.inputs, call.outputs, polling);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Cancelled) throw;
    call.failure = error;
  }
}

Element Function::finish(Call& call) const {
  if (call.failure || !options_.model) {
    const runtime::Resting resting;
    call.outputs = options_.deputy(call.inputs, call.failure ? &*call.failure : nullptr,
                                   whence({{}, call.origin}));
  }
  Element result{std::move(call.outputs), std::move(call.origin)};
  std::string names;
  for (size_t i = 0; i < options_.file_names; ++i) {
    names += (i > 0 ? " or " : "") + *result.parts.back().data<std::string>();
    result.parts.pop_back();
  }
  if (!names.empty()) result.origin = std::make_shared<const std::string>(std::move(names));
  return result;
}

Element Function::operator()(Element element, const Place& place, Workers& workers) {
  Call call = start(std::move(element), place);
  run(call, workers);
  return finish(call);
}

}  // namespace headrace::data
