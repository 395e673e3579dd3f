#include "engine/stages/row_proofs.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "passes/independent_rows.h"

namespace headrace::engine {
namespace {

using lower::Source;

constexpr size_t kMostAttempts = 64;
constexpr int kMostRestarts = 32;
// The rows for which a program is lowered. Any number above 1 would do.
constexpr int64_t kExampleRows = 5;

std::vector<int> ranks_of(std::span<const Tensor> tensors) {
  std::vector<int> ranks;
  ranks.reserve(tensors.size());
  for (const Tensor& tensor : tensors) ranks.push_back(tensor.rank());
  return ranks;
}

/// All the extents of the arguments, if each had this many rows.
Shape sizes_with_rows(std::span<const Tensor> arguments, int64_t rows) {
  Shape sizes;
  for (const Tensor& argument : arguments) {
    sizes.push_back(rows);
    sizes.insert(sizes.end(), argument.shape().begin() + 1, argument.shape().end());
  }
  return sizes;
}

bool keeps_rows_apart(const lower::Stage& stage, const Extent& rows) {
  if (stage.next || !stage.writes.empty() || !stage.requests.empty()) return false;
  std::vector<ir::Id> results;
  for (const Source& output : stage.outputs) {
    if (output.kind == Source::Kind::Result) {
      results.push_back(stage.graph->results()[output.index]);
    } else if (output.kind != Source::Kind::Given) {
      return false;
    }
  }
  return !stage.graph || passes::rows_are_independent(*stage.graph, results, rows);
}

}  // namespace

RowProofs::Attempt RowProofs::attempt(const lower::BlockProgress& start,
                                      std::span<const Tensor> arguments,
                                      const DeclaredShapes& declared, lower::StageContext context) {
  Symbols symbols;
  context.symbols = &symbols;
  const Extent rows = symbols.symbol(0, kExampleRows);
  std::vector<Tensor> examples;
  Extents sizes;
  std::map<std::pair<size_t, int64_t>, int> first_with;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Shape shape = arguments[i].shape();
    shape[0] = kExampleRows;
    sizes.push_back(rows);
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      const bool is_declared = declared[i] && (*declared[i])[axis] >= 0;
      if (is_declared) {
        sizes.emplace_back(shape[axis]);
        continue;
      }
      // Equal extents, such as the lengths of tokens and of their mask, share a symbol.
      const auto first = first_with.try_emplace({axis, shape[axis]}, sizes.size()).first;
      sizes.push_back(symbols.symbol(first->second, shape[axis]));
    }
    examples.push_back(Tensor::empty(arguments[i].dtype(), std::move(shape)));
  }
  Attempt result{ranks_of(arguments)};
  const int count = static_cast<int>(examples.size());
  for (int restarts = 0; restarts < kMostRestarts; ++restarts) {
    try {
      const lower::Stage stage = lower::lower_stage(start, examples, sizes, {&count, 1}, context);
      result.is_proof = keeps_rows_apart(stage, rows);
      break;
    } catch (const Narrowing& narrowing) {
      for (Extent& size : sizes) size = narrowed(size, narrowing);
      // An op needs the number of rows itself, or needs another size to equal it.
      if (std::ranges::count_if(sizes, [&](const Extent& x) { return x.is(rows); }) != count)
        return result;
      symbols.narrow(narrowing);
    } catch (const Undecidable&) {
      break;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled) throw;
      // Other sizes may be good ones.
      result.condition = SizeCondition(sizes_with_rows(arguments, kExampleRows), symbols);
      return result;
    }
  }
  result.condition = SizeCondition(sizes, symbols);
  const auto is_derived = [](const Extent& x) {
    return !x.is_fixed() &&
           (x.terms().size() > 1 || x.constant_term() != 0 || x.terms()[0].coefficient != 1 ||
            x.terms()[0].atoms.size() > 1 || !(*x.symbols())[x.terms()[0].atoms[0]].is_symbol());
  };
  result.has_guards = !symbols.guards().empty() || std::ranges::any_of(sizes, is_derived);
  return result;
}

bool RowProofs::hold_for(const lower::BlockProgress& start, std::span<const Tensor> arguments,
                         const DeclaredShapes& declared, int64_t most_rows,
                         const lower::StageContext& context) {
  if (arguments.empty() || !start.carried.empty()) return false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].rank() == 0 || arguments[i].size() == 0 ||
        arguments[i].dim(0) != arguments[0].dim(0) || (declared[i] && declared[i]->front() >= 0))
      return false;
  }
  const std::vector<int> ranks = ranks_of(arguments);
  const Shape sizes = sizes_with_rows(arguments, kExampleRows);
  std::shared_ptr<const Attempt> found;
  {
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find_if(attempts_, [&](const auto& each) {
      return each->ranks == ranks && each->condition.admits(sizes);
    });
    if (known != attempts_.end()) found = *known;
  }
  if (!found) {
    found = std::make_shared<const Attempt>(attempt(start, arguments, declared, context));
    const std::lock_guard lock(mutex_);
    attempts_.push_back(found);
    if (attempts_.size() > kMostAttempts) attempts_.pop_front();
  }
  for (int64_t rows = 1; found->is_proof && found->has_guards && rows <= most_rows; ++rows) {
    if (!found->condition.admits(sizes_with_rows(arguments, rows))) return false;
  }
  return found->is_proof;
}

}  // namespace headrace::engine
