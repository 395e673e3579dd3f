// A shuffle keeps a buffer of elements, and gives one of them at random. TensorFlow joins a shuffle
// with a repeat that follows it. The buffer then runs on into the next epoch, but no element of
// that is given before the last of this one.

#include <deque>

#include "data/cursor.h"
#include "kernels/random/philox.h"

namespace headrace::data {
namespace {

/// TensorFlow stops filling a buffer that holds parts of more epochs than this.
constexpr size_t kMostEpochs = 3;

class Shuffle final : public Cursor {
 public:
  explicit Shuffle(const Place& place)
      : place_(place),
        capacity_(place.integer(0) < 0 ? INT64_MAX : place.integer(0)),
        epochs_left_(place.integer(1)) {
    reseed();
  }

  bool next(Element& element, Demand demand) override {
    fill(demand);
    if (held_ == 0) return false;
    for (; epochs_.front().empty(); epochs_.pop_front()) reseed();
    std::deque<Element>& epoch = epochs_.front();
    std::swap(epoch[random_word() % epoch.size()], epoch.front());
    element = std::move(epoch.front());
    epoch.pop_front();
    --held_;
    return true;
  }

 private:
  void fill(Demand demand) {
    while (held_ < capacity_ && (input_ || epochs_left_ != 0) &&
           (held_ == 0 || epochs_.size() <= kMostEpochs)) {
      if (!input_) {
        input_ = place_.open_input();
        epochs_.emplace_back();
        if (epochs_left_ > 0) --epochs_left_;
      }
      Element element;
      if (input_->next(element, demand.of(demand.of(capacity_ - held_).count + demand.count - 1))) {
        epochs_.back().push_back(std::move(element));
        ++held_;
        has_seen_any_ = true;
      } else {
        input_.reset();
        if (epochs_left_ < 0 && !has_seen_any_) return;
      }
    }
  }

  void reseed() {
    const Seeds seeds = place_.step->seeds();
    stream_ = {seeds.first, 0, seeds.second};
    used_ = words_.size();
  }

  uint32_t random_word() {
    if (used_ == words_.size()) {
      words_ = stream_.words();
      used_ = 0;
    }
    return words_[used_++];
  }

  Place place_;
  int64_t capacity_;
  int64_t epochs_left_;  ///< Negative for no end.
  CursorPtr input_;
  std::deque<std::deque<Element>> epochs_;
  int64_t held_ = 0;
  bool has_seen_any_ = false;
  kernels::Philox stream_{0, 0, 0};
  kernels::Batch<uint32_t> words_{};
  size_t used_ = 0;
};

}  // namespace

CursorPtr open_shuffle(const Place& place) { return std::make_unique<Shuffle>(place); }

}  // namespace headrace::data
