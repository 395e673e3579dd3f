#pragma once

// A stage is lowered into one scratch graph, its loops and branches included, with a parameter
// standing for each value that an iteration changes. The real graphs are then cut out of it.

#include <string>

#include "ir/build.h"
#include "lower/stages/known.h"

namespace headrace::lower {

/// Values of the scratch graph, and the effects that go with them.
struct Region {
  ir::Values results;
  std::vector<ir::Id> effects;
};

/// The run-time values from outside that a nested region uses: those from before node `boundary`,
/// and the parameters other than `own`. A view is left inside, where it costs nothing, and so is a
/// known value that will be folded there.
ir::Values captures(ir::Graph& scratch, const Region& region, ir::Id boundary,
                    const ir::Values& own);

/// A graph that computes the region from `params`. `ranges`, if given, settle what selections they
/// can.
std::shared_ptr<ir::Graph> extract(ir::Graph& scratch, const ir::Values& params,
                                   const Region& region, Ranges* ranges = nullptr);

/// Builds a key that is equal only for equal contents. Large constants, routines and nested graphs
/// count by identity, so the key is good only while they live.
class KeyWriter {
 public:
  void number(int64_t value);
  void address(const void* pointer);
  void shape(const Shape& values);
  void tensor(const Tensor& value);
  void graph(const ir::Graph& graph);
  std::string take() { return std::move(key_); }

 private:
  std::string key_;
};

}  // namespace headrace::lower
