// The steps whose function makes a dataset: `interleave`, which with a cycle of one is `flat_map`,
// and `group_by_window`, on which `bucket_by_sequence_length` rests.

#include <map>
#include <utility>

#include "base/error.h"
#include "data/function.h"

namespace headrace::data {
namespace {

CursorPtr open_body(const Place& place, Element given, Elements window, Workers& workers) {
  Element made = (*place.step->functions.back())(std::move(given), place, workers);
  return open({place.step->body,
               std::make_shared<const Scope>(Scope{std::move(made.parts), std::move(window)})});
}

class Interleave final : public Cursor {
 public:
  explicit Interleave(const Place& place)
      : place_(place), cycle_(place.integer(0)), block_(place.integer(1)) {
    require(cycle_ > 0 && block_ > 0, "cycle_length and block_length must be greater than zero");
    input_ = place.open_input();
  }

  bool next(Element& element, Demand demand) override {
    while (input_ || open_ > 0) {
      if (turn_ == std::ssize(slots_)) slots_.emplace_back();
      CursorPtr& slot = slots_[turn_];
      if (slot) {
        if (slot->next(element, demand.of(cycle_ == 1 ? demand.count : 1))) {
          if (++given_ == block_) pass_turn();
          return true;
        }
        slot.reset();
        --open_;
        pass_turn();
      } else if (!input_) {
        pass_turn();
      } else if (Element given; input_->next(given, demand.of(1))) {
        slot = open_body(place_, std::move(given), nullptr, demand.workers);
        ++open_;
      } else {
        input_.reset();
        cycle_ = std::ssize(slots_);
      }
    }
    return false;
  }

 private:
  void pass_turn() {
    given_ = 0;
    turn_ = (turn_ + 1) % cycle_;
  }

  Place place_;
  int64_t cycle_, block_;
  CursorPtr input_;
  std::vector<CursorPtr> slots_;
  int64_t open_ = 0, turn_ = 0, given_ = 0;
};

class GroupByWindow final : public Cursor {
 public:
  explicit GroupByWindow(const Place& place) : place_(place), input_(place.open_input()) {}

  bool next(Element& element, Demand demand) override {
    while (!window_ || !window_->next(element, demand)) {
      window_.reset();
      const auto group = next_group(demand);
      if (group == groups_.end()) return false;
      const Tensor key = Tensor::scalar(group->first);
      auto members = std::make_shared<const std::vector<Element>>(std::move(group->second));
      groups_.erase(group);
      window_ = open_body(place_, {{key}}, std::move(members), demand.workers);
    }
    return true;
  }

 private:
  using Groups = std::map<int64_t, std::vector<Element>>;

  /// The next group to fill its window. Once the input has ended, the one with the least key.
  Groups::iterator next_group(Demand demand) {
    for (Element element; input_ && input_->next(element, demand.of(1));) {
      const int64_t key = integer_from(0, element, demand.workers);
      if (!sizes_.contains(key)) {
        const int64_t size = integer_from(1, {{Tensor::scalar(key)}}, demand.workers);
        require(size > 0, "Window size must be greater than zero, but got {}.", size);
        sizes_[key] = size;
      }
      const auto group = groups_.try_emplace(key).first;
      group->second.push_back(std::exchange(element, {}));
      if (std::ssize(group->second) == sizes_[key]) return group;
    }
    input_.reset();
    return groups_.begin();
  }

  int64_t integer_from(size_t function, Element given, Workers& workers) const {
    const Element result =
        (*place_.step->functions.at(function))(std::move(given), place_, workers);
    require(result.parts.size() == 1 && result.parts[0].size() == 1,
            "`key_func` and `window_size_func` must return a scalar int64.");
    return *result.parts[0].data<int64_t>();
  }

  Place place_;
  CursorPtr input_;
  Groups groups_;
  std::map<int64_t, int64_t> sizes_;
  CursorPtr window_;
};

}  // namespace

CursorPtr open_interleave(const Place& place) { return std::make_unique<Interleave>(place); }

CursorPtr open_group_by_window(const Place& place) {
  return std::make_unique<GroupByWindow>(place);
}

}  // namespace headrace::data
