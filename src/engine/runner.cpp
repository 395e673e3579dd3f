#include "engine/runner.h"

#include <algorithm>
#include <cstring>

#include "base/compile_progress.h"
#include "engine/request_timer.h"
#include "kernels/results.h"
#include "lower/stages/python_ops.h"
#include "observe/events.h"
#include "reference/interpreter.h"
#include "runtime/pool.h"

namespace headrace::engine {
namespace {

using lower::ProgressPtr;
using lower::Request;
using lower::Source;
using lower::Stage;
using Tensors = std::vector<Tensor>;

constexpr size_t kUsualSizes = 32;
// Guards divide the sizes among a few plans. If there are more, each size probably needs its own.
constexpr int kUsualVariants = 8;

class Interpreted final : public Executable {
 public:
  explicit Interpreted(ir::GraphPtr graph) : graph_(std::move(graph)) {}
  void run(const runtime::Invocation& call) const override {
    const Tensors values = reference::run(*graph_, call.arguments, call.workers);
    for (size_t i = 0; i < values.size(); ++i) call.results[i] = values[i].clone();
  }

 private:
  ir::GraphPtr graph_;
};

// Whether the sources are the first tensors of one kind, in order.
bool is_prefix(std::span<const Source> sources, Source::Kind kind) {
  for (int i = 0; i < std::ssize(sources); ++i) {
    if (sources[i].kind != kind || sources[i].index != i) return false;
  }
  return true;
}

// An input or a variable that is returned as it is gets memory and threads as any result does.
Tensor copy_of(const Tensor& tensor, Workers& workers) {
  if (!is_plain(tensor.dtype()) || tensor.size() == 0) return tensor.clone();
  Tensor copy = kernels::empty_result(tensor.dtype(), tensor.shape());
  workers.parallel_for(static_cast<int64_t>(tensor.bytes()), 0.1, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(copy.raw()) + begin,
                static_cast<const char*>(tensor.raw()) + begin, end - begin);
  });
  return copy;
}

Parallelism parallelism_of(const Workers& workers) {
  const int threads = workers.threads();
  return {threads, std::min(threads, runtime::max_branches())};
}

}  // namespace

class Runner::Call {
 public:
  Call(Runner& runner, Workers& workers, Parallelism parallelism)
      : runner_(&runner),
        workers_(&workers),
        parallelism_(parallelism),
        variables_(*runner.store_) {
    sizes_.reserve(kUsualSizes);
  }

  CompiledStagePtr first_stage(std::span<const Tensor> arguments) {
    const int count = static_cast<int>(arguments.size());
    return stage_for(runner_->start_, arguments, {&count, 1});
  }

  void run(std::span<const Tensor> arguments, std::span<Tensor> results) {
    CompiledStagePtr first = first_stage(arguments);
    if (first->takes_given && first->gives_outputs) {
      if (first->stage.assumptions.empty() && runner_->start_->carried.empty() &&
          runner_->store_->shared.empty())
        runner_->direct_.offer({&runner_->start_, arguments, {}, parallelism_, sizes_}, first);
      first->executable->run(
          {arguments.first(first->stage.arguments.size()), results, *workers_, sizes_});
      return;
    }
    std::ranges::move(run_stages(std::move(first), arguments, /*is_main=*/true), results.begin());
  }

 private:
  /// Also sets `sizes_`, which the stage must run on before any other is looked for.
  CompiledStagePtr stage_for(const ProgressPtr& progress, std::span<const Tensor> given,
                             std::span<const int> group_sizes) {
    lower::list_sizes(*progress, given, sizes_);
    static const DeclaredShapes none;
    const StageInput input{&progress,   given,
                           group_sizes, parallelism_,
                           sizes_,      progress == runner_->start_ ? &runner_->declared_ : &none};
    StageCache& cache = runner_->cache_;
    while (true) {
      if (CompiledStagePtr stage = cache.find(input, variables_)) return stage;
      // A builder may need the states that this call holds, and could then never finish.
      const StageCache::Turn turn(cache, input, /*may_wait=*/!variables_.holds_own_states());
      if (turn.awaited_another(*workers_)) continue;
      // Another thread may have finished the stage just before this turn began.
      if (CompiledStagePtr stage = cache.find(input, variables_)) return stage;
      return runner_->build(input, variables_, *workers_);
    }
  }

  Tensor fetch(const Source& source, std::span<const Tensor> given, const Tensors& results) {
    switch (source.kind) {
      case Source::Kind::Given: return given[source.index];
      case Source::Kind::Variable: return variables_.value_of(*source.variable);
      case Source::Kind::Result: return results[source.index];
      default: return source.constant->tensor();
    }
  }

  Tensors fetch(std::span<const Source> sources, std::span<const Tensor> given,
                const Tensors& results) {
    Tensors tensors;
    tensors.reserve(sources.size());
    for (const Source& source : sources) tensors.push_back(fetch(source, given, results));
    return tensors;
  }

  Tensors run_graph(const CompiledStage& compiled, std::span<const Tensor> given, bool is_final) {
    const Stage& stage = compiled.stage;
    Tensors results(compiled.num_results);
    if (!compiled.executable) return results;
    for (const Stage::Write& write : stage.writes) {
      if (write.in_place) variables_.prepare_overwrite(*write.variable, is_final);
    }
    const Tensors arguments = fetch(stage.arguments, given, results);
    const bool overwrites = is_final && std::ranges::any_of(stage.writes, &Stage::Write::in_place);
    const auto weights = compiled.weights.resolve(*compiled.executable, variables_, *workers_);
    compiled.executable->run({arguments, results, *workers_, sizes_,
                              overwrites ? &overwriting_ : nullptr, weights.addresses});
    return results;
  }

  // Every value is fetched before any is written, since one variable may take another's.
  void write_variables(const Stage& stage, std::span<const Tensor> given, Tensors& results) {
    std::vector<StoredValue> values;
    values.reserve(stage.writes.size());
    for (const Stage::Write& write : stage.writes) {
      const Source& source = write.value;
      if (source.kind == Source::Kind::Result) {
        values.push_back({std::move(results[source.index]), true});
      } else if (source.kind == Source::Kind::Given) {
        values.push_back({given[source.index].clone(), true});
      } else {
        values.push_back({fetch(source, given, results), false});
      }
    }
    for (size_t i = 0; i < values.size(); ++i) {
      variables_.write(*stage.writes[i].variable, std::move(values[i]));
    }
  }

  // Runs a block from its first stage on, and gives its results. The main block commits.
  Tensors run_stages(CompiledStagePtr compiled, std::span<const Tensor> given, bool is_main) {
    Tensors held;
    std::vector<int> group_sizes;
    while (true) {
      const Stage& stage = compiled->stage;
      const bool is_final = is_main && !stage.next;
      Tensors results = run_graph(*compiled, given, is_final);
      Tensors outputs = fetch(stage.outputs, given, results);
      std::vector<Tensors> inputs;
      inputs.reserve(stage.requests.size());
      for (const Request& request : stage.requests) {
        inputs.push_back(fetch(request.inputs, given, results));
      }
      write_variables(stage, given, results);
      for (size_t i = 0; is_final && i < outputs.size(); ++i) {
        if (stage.outputs[i].kind != Source::Kind::Result)
          outputs[i] = copy_of(outputs[i], *workers_);
      }
      if (is_final) {
        variables_.commit();
        overwriting_.reset();
      }
      if (!stage.next) return outputs;

      results.clear();
      held = std::move(outputs);
      group_sizes.clear();
      for (size_t r = 0; r < inputs.size(); ++r) {
        Tensors group = serve(stage.requests[r], std::move(inputs[r]));
        group_sizes.push_back(static_cast<int>(group.size()));
        std::ranges::move(group, std::back_inserter(held));
      }
      given = held;
      compiled = stage_for(stage.next, given, group_sizes);
    }
  }

  Tensors run_block(const ProgressPtr& start, std::span<const Tensor> given) {
    const int count = static_cast<int>(start->open_slots.size());
    return run_stages(stage_for(start, given, {&count, 1}), given,
                      /*is_main=*/false);
  }

  Tensors serve(const Request& request, Tensors inputs) {
    workers_->poll();
    const RequestTimer timer(request, *runner_->program_, runner_->mode_ == Mode::Compiled);
    if (request.kind == Request::Kind::Branch) {
      const int32_t index = *inputs[0].data<int32_t>();
      const bool in_range = index >= 0 && index < std::ssize(request.blocks);
      return run_block(in_range ? request.blocks[index] : request.blocks.back(),
                       std::span(inputs).subspan(1));
    }
    if (request.kind == Request::Kind::Loop) {
      const auto state = inputs.end() - request.num_changing;
      while (lower::is_true(run_block(request.blocks[0], inputs)[0])) {
        std::ranges::move(run_block(request.blocks[1], inputs), state);
        workers_->poll();
      }
      return {state, inputs.end()};
    }
    try {
      Tensors results = lower::runs_python(request) ? run_python(request, inputs)
                                                    : request.host(inputs, *workers_);
      require(std::ranges::all_of(results, &Tensor::defined), "the op left a result out");
      return results;
    } catch (const Error& error) {
      // The end of an iterator is no failure, so the steps that came before it stay applied.
      if (error.code() == ErrorCode::OutOfRange) variables_.commit();
      throw ir::located(error, request.origin.get());
    }
  }

  // The code sees the writes so far, and the later stages see its own. It may even call this model.
  Tensors run_python(const Request& request, const Tensors& inputs) {
    variables_.close();
    Tensors results;
    {
      const runtime::Resting resting;
      results = request.host(inputs, *workers_);
    }
    variables_.reopen();
    return results;
  }

  Runner* runner_;
  Workers* workers_;
  Parallelism parallelism_;
  Shape sizes_;
  Transaction variables_;
  /// Lasts from the first write in place to the commit, so that the child of a fork sees all of a
  /// call's writes or none. It ends before `variables_` frees the old values.
  std::optional<ForkDelay> overwriting_;
};

Runner::Runner(std::shared_ptr<const lower::Program> program, std::span<const ConstantPtr> feeds,
               DeclaredShapes declared, std::set<std::string> written, lower::Resources& resources,
               Store& store, Compiler& compiler, Mode mode)
    : program_(std::move(program)),
      start_(lower::start_of(*program_, feeds)),
      declared_(std::move(declared)),
      written_(std::move(written)),
      resources_(&resources),
      store_(&store),
      mode_(mode),
      compiler_(compiler) {}

void Runner::run(std::span<const Tensor> arguments, std::span<Tensor> results, Workers& workers) {
  try {
    const Parallelism parallelism = parallelism_of(workers);
    if (!direct_.run(arguments, results, parallelism, workers))
      Call(*this, workers, parallelism).run(arguments, results);
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::ResourceExhausted, "the call needs more memory than there is");
  }
}

void Runner::prepare(std::span<const Tensor> arguments, Workers& workers) {
  Call(*this, workers, parallelism_of(workers)).first_stage(arguments);
}

bool Runner::rows_are_independent(std::span<const Tensor> arguments, int64_t most_rows,
                                  Workers& workers) {
  Transaction variables(*store_);
  return row_proofs_.hold_for(*start_, arguments, declared_, most_rows,
                              {program_.get(), resources_, &workers, &variables, nullptr});
}

CompiledStagePtr Runner::build(const StageInput& input, Transaction& variables, Workers& workers) {
  const bool is_compiled = mode_ == Mode::Compiled;
  const observe::PhaseScope lowering(is_compiled ? observe::Phase::Lower : observe::Phase::Load);
  std::optional<CompileProgress> progress;
  if (is_compiled) progress.emplace();
  const int earlier_builds = cache_.count_build(input);
  const SizePattern pattern = cache_.pattern_for(input);
  const bool is_keyed_on_values =
      std::ranges::count((*input.progress)->carried, lower::BlockProgress::Use::Constant) > 0;
  Symbols symbols;
  Attempt attempt{is_compiled ? pattern.extents(input.sizes, symbols)
                              : Extents(input.sizes.begin(), input.sizes.end()),
                  is_compiled ? &symbols : nullptr,
                  earlier_builds >= (is_keyed_on_values ? 1 : kUsualVariants)};
  // Each narrowing does away with a symbol, so this ends.
  for (int restarts = 0;; ++restarts) {
    try {
      const auto compiled =
          std::make_shared<CompiledStage>(compile(input, attempt, variables, workers));
      compiled->size_class = pattern.class_of(input.sizes);
      compiled->condition = SizeCondition(attempt.sizes, symbols);
      cache_.add(input, compiled);
      return compiled;
    } catch (Narrowing& narrowing) {
      pattern.hasten(narrowing, restarts, attempt.sizes);
      for (Extent& size : attempt.sizes) size = narrowed(size, narrowing);
      symbols.narrow(narrowing);
      attempt.shapes_vary = attempt.shapes_vary || (narrowing.pins && earlier_builds > 0);
    } catch (const Undecidable&) {
      HR_ASSERT(attempt.symbols != nullptr);
      attempt.symbols = nullptr;
    }
  }
}

CompiledStage Runner::compile(const StageInput& input, const Attempt& attempt,
                              Transaction& variables, Workers& workers) {
  const lower::BlockProgress& progress = **input.progress;
  const lower::StageContext context{program_.get(), resources_, &workers, &variables,
                                    attempt.symbols};
  CompiledStage compiled{
      lower::lower_stage(progress, input.given, attempt.sizes, input.group_sizes, context)};
  Stage& stage = compiled.stage;
  if (stage.next) stage.next = cache_.interned(stage.next);
  for (Request& request : stage.requests) {
    for (ProgressPtr& block : request.blocks) block = cache_.interned(block);
  }
  ir::GraphPtr graph = std::move(stage.graph);
  if (!graph) return compiled;
  compiled.num_results = static_cast<int>(graph->results().size());
  compiled.takes_given = is_prefix(stage.arguments, Source::Kind::Given);
  compiled.gives_outputs =
      !stage.next && stage.writes.empty() && is_prefix(stage.outputs, Source::Kind::Result);
  const CompileOptions options{.shapes_vary = attempt.shapes_vary,
                               .gives_final_results = !stage.next && !progress.is_nested};
  if (mode_ == Mode::Interpreted) {
    compiled.executable = std::make_shared<Interpreted>(std::move(graph));
  } else {
    graph = compiled.weights.bind(graph, stage, written_, variables, compiler_);
    compiled.executable = compiler_.compile(std::move(graph), options, workers);
  }
  return compiled;
}

}  // namespace headrace::engine
