#include "engine/freeze.h"
#include "engine/archive.h"
namespace headrace::engine {
formats::GraphDef frozen_graph(Instance&) { fail(ErrorCode::Unimplemented, "cannot freeze"); }
std::string archive(Instance&) { fail(ErrorCode::Unimplemented, "cannot serialise"); }
std::shared_ptr<Instance> unarchive(std::string_view, std::optional<Fallback>) { fail(ErrorCode::Unimplemented, "cannot deserialise"); }
}
