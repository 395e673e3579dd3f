// `map` and `filter`. They take a round of elements from their input, run the function on those
// side by side, and hand the results out in order.

#include <atomic>
#include <chrono>
#include <optional>
#include <utility>

#include "base/error.h"
#include "data/function.h"

namespace headrace::data {
namespace {

using Clock = std::chrono::steady_clock;

/// Each thread's share of a round. A longer round wastes less at its end, and a shorter one keeps
/// its elements in cache and sooner uses a thread that has come free.
constexpr double kRoundNanoseconds = 2e6;
constexpr int64_t kLongestRound = 256;
/// Results that wait to be asked for should stay in the cache of the thread that made them. It
/// pays to move them to another's only if they took a while to make.
constexpr int64_t kUnaskedBytes = 256 << 10;
constexpr double kShareNanoseconds = 1e5;
constexpr double kCyclesPerNanosecond = 3;

class Calls {
 public:
  explicit Calls(const Place& place)
      : place_(place),
        function_(place.step->functions.at(0)),
        most_unasked_(place.integer(0)),
        input_(place.open_input()) {}

  /// Sets the next result, and `given` to the element that it was computed from.
  bool next(Element& result, Element* given, Demand demand) {
    if (position_ == round_.size() && !ending_) run_round(demand);
    if (position_ == round_.size()) return std::exchange(ending_, {})->deliver(result);
    Function::Call call = std::move(round_[position_++]);
    if (given != nullptr) *given = {{}, call.origin};
    result = function_->finish(call);
    if (given != nullptr) {
      call.inputs.resize(parts_);
      given->parts = std::move(call.inputs);
    }
    return true;
  }

 private:
  void run_round(Demand demand) {
    round_.clear();
    position_ = 0;
    const Demand all = demand.of(std::max(demand.count, unasked(demand.workers)));
    const int64_t length = std::min(all.count, longest_round(demand.workers));
    std::vector<Function::Call> calls;
    calls.reserve(length);
    while (std::ssize(calls) < length) {
      Outcome outcome = Outcome::of(*input_, all.of(all.count - std::ssize(calls)));
      if (outcome.is_end || outcome.error) {
        ending_ = std::move(outcome);
        break;
      }
      parts_ = outcome.element.cut_out().size();
      calls.push_back(function_->start(std::move(outcome.element), place_));
    }
    if (!calls.empty()) run(calls, demand.workers);
    round_ = std::move(calls);
  }

  /// A pass may be dropped after a few elements, so it earns its lead little by little.
  int64_t unasked(const Workers& workers) const {
    const int64_t each = std::max<int64_t>(kUnaskedBytes / std::max<int64_t>(result_bytes_, 1), 1);
    const bool is_worth_sharing = nanoseconds_ * static_cast<double>(each) >= kShareNanoseconds;
    return is_worth_sharing ? std::min({done_, most_unasked_, each * workers.threads()}) : 1;
  }

  /// The first call runs alone, since it may have to compile the function.
  int64_t longest_round(const Workers& workers) const {
    if (done_ == 0 || !function_->may_overlap()) return 1;
    const double each = std::clamp<double>(kRoundNanoseconds / nanoseconds_, 1, kLongestRound);
    return static_cast<int64_t>(each) * workers.threads();
  }

  void run(std::vector<Function::Call>& calls, Workers& workers) {
    std::atomic<int64_t> spent = 0;
    workers.parallel_for(std::ssize(calls), nanoseconds_ * kCyclesPerNanosecond,
                         [&](int64_t begin, int64_t end) {
                           const Clock::time_point start = Clock::now();
                           for (int64_t i = begin; i < end; ++i) function_->run(calls[i], workers);
                           spent += std::chrono::nanoseconds(Clock::now() - start).count();
                         });
    nanoseconds_ = std::max(1.0, static_cast<double>(spent) / static_cast<double>(calls.size()));
    done_ += std::ssize(calls);
    result_bytes_ = 0;
    for (const Tensor& result : calls.back().outputs) {
      if (result.defined()) result_bytes_ += static_cast<int64_t>(result.bytes());
    }
  }

  Place place_;
  std::shared_ptr<Function> function_;
  int64_t most_unasked_;
  CursorPtr input_;
  std::vector<Function::Call> round_;
  size_t position_ = 0;
  /// The error or the end that cut the round short.
  std::optional<Outcome> ending_;
  size_t parts_ = 0;
  int64_t done_ = 0;
  int64_t result_bytes_ = 0;  ///< Those of the last call.
  double nanoseconds_ = 1;    ///< What a call took in the last round.
};

class Map final : public Cursor {
 public:
  explicit Map(const Place& place) : calls_(place) {}
  bool next(Element& element, Demand demand) override {
    return calls_.next(element, nullptr, demand);
  }

 private:
  Calls calls_;
};

class Filter final : public Cursor {
 public:
  explicit Filter(const Place& place) : calls_(place) {}
  bool next(Element& element, Demand demand) override {
    Element verdict;
    while (calls_.next(verdict, &element, demand)) {
      require(verdict.parts.size() == 1 && verdict.parts[0].size() == 1,
              "Filter predicate `f` must return a scalar bool.");
      if (*verdict.parts[0].data<bool>()) return true;
    }
    return false;
  }

 private:
  Calls calls_;
};

}  // namespace

CursorPtr open_map(const Place& place) { return std::make_unique<Map>(place); }

CursorPtr open_filter(const Place& place) { return std::make_unique<Filter>(place); }

}  // namespace headrace::data
