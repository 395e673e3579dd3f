#include "serve/codecs/grpc_messages.h"

#include <bit>
#include <set>

#include "base/text.h"
#include "serve/codecs/keys.h"

namespace headrace::serve {
namespace {

using formats::Reader;
using formats::TensorLiteral;
using formats::Writer;

int64_t bytes_when_expanded(const TensorLiteral& literal, int64_t limit) {
  if (!literal.stored) fail("dtype {} is not supported", literal.type.name());
  const DType dtype = literal.stored->dtype();
  const int64_t bytes = claimed_bytes(literal.shape, static_cast<int64_t>(size_of(dtype)), limit);
  if (dtype != DType::String || bytes == 0) return bytes;
  const Tensor listed = literal.stored->tensor();
  const int64_t repeats = bytes / static_cast<int64_t>(size_of(dtype)) - listed.size();
  return bytes + repeats * std::ssize(listed.values<std::string>().back());
}

void read_input(Reader in, Examples& examples) {
  while (in.next()) {
    // Field 1 is a list of examples, and field 2 is such a list with a context.
    if (in.field() > 2) continue;
    const bool has_context = in.field() == 2;
    for (Reader list = in.message(); list.next();) {
      if (list.field() == 1) examples.list.push_back(list.string());
      if (list.field() == 2 && has_context) examples.context += list.bytes();
    }
  }
}

std::pair<Task, ModelSpec> read_task(Reader in) {
  ModelSpec spec;
  std::string_view method;
  while (in.next()) {
    if (in.field() == 1) read_model_spec(in.message(), spec);
    if (in.field() == 2) method = in.bytes();
  }
  for (const Task task : {Task::Classify, Task::Regress}) {
    if (method == method_name_of(task)) return {task, std::move(spec)};
  }
  fail(ErrorCode::Unimplemented, R"(a task's method_name is {}, but must be "{}" or "{}")",
       in_quotes(method), method_name_of(Task::Classify), method_name_of(Task::Regress));
}

}  // namespace

void read_model_spec(Reader in, ModelSpec& spec) {
  while (in.next()) {
    if (in.field() == 1) {
      spec.name = in.bytes();
    } else if (in.field() == 2) {
      spec.label.reset();
      spec.version = 0;
      for (Reader wrapper = in.message(); wrapper.next();) {
        if (wrapper.field() == 1) spec.version = wrapper.integer();
      }
    } else if (in.field() == 3) {
      spec.signature = in.bytes();
    } else if (in.field() == 4) {
      spec.version.reset();
      spec.label = in.bytes();
    }
  }
}

Writer model_spec_message(std::string_view name, int64_t version, std::string_view signature) {
  Writer wrapper;
  if (version != 0) wrapper.add_integer(1, version);
  Writer spec;
  spec.add_text(1, name);
  spec.add_message(2, std::move(wrapper));
  spec.add_text(3, signature);
  return spec;
}

PredictRequest read_predict_request(std::string_view bytes, int64_t limit) {
  PredictRequest request;
  for (Reader in(bytes); in.next();) {
    if (in.field() == 1) read_model_spec(in.message(), request.spec);
    if (in.field() == 3) request.output_filter.push_back(in.string());
    if (in.field() != 2) continue;
    const formats::MapEntry entry = formats::read_entry(in.message());
    try {
      TensorLiteral& literal = request.inputs[entry.key] = formats::read_tensor(entry.value);
      request.claimed_bytes += bytes_when_expanded(literal, limit);
    } catch (const Error& error) {
      fail("input {}: {}", in_quotes(entry.key), error.what());
    }
    require(request.claimed_bytes <= limit,
            "the inputs need more than the limit of {} bytes, which --max_request_bytes sets",
            limit);
  }
  return request;
}

std::string_view method_name_of(Task task) {
  if (task == Task::Predict) return "tensorflow/serving/predict";
  return task == Task::Classify ? "tensorflow/serving/classify" : "tensorflow/serving/regress";
}

ExamplesRequest read_examples_request(std::string_view bytes, Task task) {
  ExamplesRequest request{{{task, {}}}};
  for (Reader in(bytes); in.next();) {
    if (in.field() == 1) read_model_spec(in.message(), request.tasks[0].second);
    if (in.field() == 2) read_input(in.message(), request.examples);
  }
  return request;
}

ExamplesRequest read_multi_inference_request(std::string_view bytes) {
  ExamplesRequest request;
  std::set<std::string> signatures;
  for (Reader in(bytes); in.next();) {
    if (in.field() == 2) read_input(in.message(), request.examples);
    if (in.field() != 1) continue;
    const ModelSpec& spec = request.tasks.emplace_back(read_task(in.message())).second;
    require(spec.name == request.tasks[0].second.name, "all the tasks must name one model");
    const std::string signature = spec.signature.empty() ? LoadOptions().signature : spec.signature;
    if (!signatures.insert(signature).second)
      fail("two tasks name the signature {}", in_quotes(signature));
  }
  require(!request.tasks.empty(), "the request has no tasks");
  return request;
}

Writer result_message(Task task, std::span<const TensorSpec> specs, std::span<const Tensor> outputs,
                      int64_t examples) {
  Writer result;
  if (task == Task::Regress) {
    for (const float value : regressions_in(specs, outputs, examples)) {
      Writer regression;
      regression.add_fixed32(1, std::bit_cast<uint32_t>(value));
      result.add_message(1, std::move(regression));
    }
    return result;
  }
  const Classifications classifications(specs, outputs, examples);
  for (int64_t example = 0; example < examples; ++example) {
    Writer classes;
    for (int64_t choice = 0; choice < classifications.classes(); ++choice) {
      Writer one;
      one.add_text(1, classifications.label(example, choice));
      one.add_fixed32(2, std::bit_cast<uint32_t>(classifications.score(example, choice)));
      classes.add_message(1, std::move(one));
    }
    result.add_message(1, std::move(classes));
  }
  return result;
}

ModelRequest read_model_request(std::string_view bytes) {
  ModelRequest request;
  for (Reader in(bytes); in.next();) {
    if (in.field() == 1) read_model_spec(in.message(), request.spec);
    if (in.field() == 2) request.metadata_fields.push_back(in.string());
  }
  return request;
}

}  // namespace headrace::serve
