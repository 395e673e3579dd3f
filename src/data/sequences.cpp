// The steps that pass elements on, or drop them, without looking into them.

#include <utility>

#include "base/error.h"
#include "data/cursor.h"

namespace headrace::data {
namespace {

/// Draws from `input`, and lets it go at its end. A null input has ended.
bool draw(CursorPtr& input, Element& element, Demand demand) {
  if (input && input->next(element, demand)) return true;
  input.reset();
  return false;
}

/// Drops `count` elements. False if the input ends first.
bool drop(CursorPtr& input, int64_t count, Demand demand) {
  Element dropped;
  for (; count > 0; --count) {
    if (!draw(input, dropped, demand.of(demand.of(count).count + demand.count))) return false;
  }
  return true;
}

class Take final : public Cursor {
 public:
  Take(const Place& place, int64_t count)
      : input_(count == 0 ? nullptr : place.open_input()), left_(count) {}

  bool next(Element& element, Demand demand) override {
    if (left_ == 0) input_.reset();
    if (!draw(input_, element, demand.of(std::min(demand.count, left_)))) return false;
    --left_;
    return true;
  }

 private:
  CursorPtr input_;
  int64_t left_;
};

/// Drops `first` elements, and then `between` after each one that it gives.
class Skip final : public Cursor {
 public:
  Skip(CursorPtr input, int64_t first, int64_t between)
      : input_(std::move(input)), due_(first), between_(between) {}

  bool next(Element& element, Demand demand) override {
    const Demand all =
        demand.of(demand.count + (demand.count - 1) * std::min(between_, Demand::kMost));
    if (!drop(input_, due_, all)) return false;
    due_ = 0;
    if (!draw(input_, element, all)) return false;
    due_ = between_;
    return true;
  }

 private:
  CursorPtr input_;
  int64_t due_, between_;
};

class Repeat final : public Cursor {
 public:
  explicit Repeat(const Place& place)
      : place_(place), left_(place.integer(0)), input_(left_ == 0 ? nullptr : place.open_input()) {}

  bool next(Element& element, Demand demand) override {
    while (left_ != 0) {
      if (draw(input_, element, demand)) {
        is_fresh_ = false;
        return true;
      }
      if (left_ < 0 && is_fresh_) break;
      if (left_ > 0) --left_;
      // TensorFlow starts another pass even after the last, which uses up a shuffle's seeds.
      input_ = place_.open_input();
      is_fresh_ = true;
    }
    input_.reset();
    left_ = 0;
    return false;
  }

 private:
  Place place_;
  int64_t left_;  ///< Negative for no end.
  CursorPtr input_;
  bool is_fresh_ = true;
};

class Concatenate final : public Cursor {
 public:
  explicit Concatenate(const Place& place) : place_(place), input_(place.open_input(0)) {}

  bool next(Element& element, Demand demand) override {
    if (draw(input_, element, demand)) return true;
    if (std::exchange(is_at_second_, true)) return false;
    input_ = place_.open_input(1);
    return draw(input_, element, demand);
  }

 private:
  Place place_;
  CursorPtr input_;
  bool is_at_second_ = false;
};

class Zip final : public Cursor {
 public:
  explicit Zip(const Place& place) {
    for (size_t i = 0; i < place.step->inputs.size(); ++i) {
      inputs_.push_back({place.open_input(i), place.integer(i)});
    }
  }

  // Every input is asked, even after another has failed or ended, so that they stay in step.
  bool next(Element& element, Demand demand) override {
    Outcome joined{.is_end = inputs_.empty()};
    for (Input& input : inputs_) {
      Outcome part = Outcome::of(*input.cursor, demand.of(std::min(demand.count, input.sure--)));
      if (!joined.error && !joined.is_end) joined.error = part.error;
      joined.is_end = joined.is_end || part.is_end;
      std::ranges::move(part.element.cut_out(), std::back_inserter(joined.element.parts));
      add_origin(joined.element, part.element);
    }
    if (joined.is_end) inputs_.clear();
    return joined.deliver(element);
  }

 private:
  struct Input {
    CursorPtr cursor;
    int64_t sure;
  };

  static void add_origin(Element& whole, const Element& part) {
    if (!part.origin) return;
    whole.origin = whole.origin
                       ? std::make_shared<const std::string>(*whole.origin + " or " + *part.origin)
                       : part.origin;
  }

  std::vector<Input> inputs_;
};

class CacheWriter final : public Cursor {
 public:
  explicit CacheWriter(const Place& place)
      : cache_(place.step->cache), length_(place.integer(0)), input_(place.open_input()) {}

  bool next(Element& element, Demand demand) override {
    const bool has_more = input_->next(element, demand);
    if (has_more) seen_.push_back(element);
    if (!has_more || std::ssize(seen_) == length_) cache_->complete(std::exchange(seen_, {}));
    return has_more;
  }

 private:
  std::shared_ptr<Cache> cache_;
  int64_t length_;
  CursorPtr input_;
  std::vector<Element> seen_;
};

class IgnoreErrors final : public Cursor {
 public:
  explicit IgnoreErrors(CursorPtr input) : input_(std::move(input)) {}

  bool next(Element& element, Demand demand) override {
    while (true) {
      Outcome outcome = Outcome::of(*input_, demand);
      if (!outcome.error) return outcome.deliver(element);
      demand.workers.poll();
    }
  }

 private:
  CursorPtr input_;
};

}  // namespace

Elements Cache::elements() const {
  const std::lock_guard lock(mutex_);
  return elements_;
}

void Cache::complete(std::vector<Element> elements) {
  Elements all = std::make_shared<const std::vector<Element>>(std::move(elements));
  const std::lock_guard lock(mutex_);
  if (!elements_) elements_.swap(all);
}

CursorPtr open_take(const Place& place) {
  const int64_t count = place.integer(0);
  return count < 0 ? place.open_input() : std::make_unique<Take>(place, count);
}

CursorPtr open_skip(const Place& place) {
  const int64_t count = place.integer(0);
  return std::make_unique<Skip>(count < 0 ? nullptr : place.open_input(), count, 0);
}

CursorPtr open_shard(const Place& place) {
  const int64_t shards = place.integer(0);
  const int64_t index = place.integer(1);
  require(index >= 0 && index < shards, "there is no shard {} among {}", index, shards);
  return std::make_unique<Skip>(place.open_input(), index, shards - 1);
}

CursorPtr open_repeat(const Place& place) { return std::make_unique<Repeat>(place); }

CursorPtr open_concatenate(const Place& place) { return std::make_unique<Concatenate>(place); }

CursorPtr open_zip(const Place& place) { return std::make_unique<Zip>(place); }

CursorPtr open_cache(const Place& place) {
  if (Elements elements = place.step->cache->elements()) return open_elements(std::move(elements));
  return std::make_unique<CacheWriter>(place);
}

CursorPtr open_ignore_errors(const Place& place) {
  return std::make_unique<IgnoreErrors>(place.open_input());
}

}  // namespace headrace::data
