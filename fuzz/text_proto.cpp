// The text form of each kind of model.

#include "formats/proto/text_proto.h"

#include "formats/models/saved_model.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  using formats::Proto;
  const Proto type = formats::guess_text_type(bytes).value_or(Proto::GraphDef);
  const std::string binary = formats::text_to_binary(bytes, type);
  if (type == Proto::SavedModel) formats::parse_saved_model(binary);
  if (type == Proto::MetaGraph) formats::parse_meta_graph(binary);
  if (type != Proto::GraphDef) return;
  const formats::GraphDef graph = formats::parse_graph_def(binary);
  const std::string text = formats::graph_def_text(formats::serialize(graph));
  const formats::GraphDef again = must_accept(
      [&] { return formats::parse_graph_def(formats::text_to_binary(text, Proto::GraphDef)); });
  HR_ASSERT(again.nodes.size() == graph.nodes.size());
}
