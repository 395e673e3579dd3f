// The steps that have no input.

#include <optional>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "data/cursor.h"
#include "formats/records/record_reader.h"
#include "runtime/pool.h"

namespace headrace::data {
namespace {

class Range final : public Cursor {
 public:
  explicit Range(const Place& place)
      : next_(place.integer(0)),
        stop_(place.integer(1)),
        step_(place.integer(2)),
        dtype_(place.argument(3).dtype()) {
    require(step_ != 0, "step must be a non-zero integer.");
  }

  bool next(Element& element, Demand demand) override {
    demand.workers.poll();
    if (step_ > 0 ? next_ >= stop_ : next_ <= stop_) return false;
    element = {{integer_scalar_of(dtype_, next_)}};
    if (__builtin_add_overflow(next_, step_, &next_)) next_ = stop_;
    return true;
  }

 private:
  int64_t next_, stop_, step_;
  DType dtype_;
};

class Slices final : public Cursor {
 public:
  explicit Slices(Tensors tensors) : tensors_(std::make_shared<const Tensors>(std::move(tensors))) {
    for (const Tensor& tensor : *tensors_) {
      require(tensor.rank() > 0, "All components must be at least 1-dimensional");
      require(tensor.dim(0) == tensors_->front().dim(0),
              "All components must have the same size in the 0th dimension");
    }
    rows_ = tensors_->at(0).dim(0);
  }

  bool next(Element& element, Demand demand) override {
    demand.workers.poll();
    if (row_ == rows_) return false;
    element = {.whole = tensors_, .row = row_++};
    return true;
  }

 private:
  std::shared_ptr<const Tensors> tensors_;
  int64_t row_ = 0, rows_ = 0;
};

class Listed final : public Cursor {
 public:
  explicit Listed(Elements elements) : elements_(std::move(elements)) {}

  bool next(Element& element, Demand demand) override {
    demand.workers.poll();
    if (position_ == elements_->size()) return false;
    element = (*elements_)[position_++];
    return true;
  }

 private:
  Elements elements_;
  size_t position_ = 0;
};

class Foreign final : public Cursor {
 public:
  explicit Foreign(ForeignPass pass) : pass_(std::move(pass)) {}

  bool next(Element& element, Demand demand) override {
    demand.workers.poll();
    const runtime::Resting resting;
    element = {};
    return pass_(element.parts);
  }

 private:
  ForeignPass pass_;
};

class Records final : public Cursor {
 public:
  Records(Tensor names, formats::Compression compression)
      : names_(std::move(names)), compression_(compression) {}

  bool next(Element& element, Demand demand) override {
    while (reader_ || opened_ < names_.size()) {
      demand.workers.poll();
      if (!reader_) {
        name_ = std::make_shared<const std::string>(names_.data<std::string>()[opened_++]);
        reader_.emplace(*name_, compression_);
      }
      element = {{Tensor::empty(DType::String, {})}, name_};
      try {
        if (reader_->next(*element.parts[0].data<std::string>())) return true;
      } catch (const Error&) {
        reader_.reset();  // Whoever goes on after the error gets the next file.
        throw;
      }
      reader_.reset();
    }
    return false;
  }

 private:
  Tensor names_;
  formats::Compression compression_;
  int64_t opened_ = 0;
  std::shared_ptr<const std::string> name_;
  std::optional<formats::RecordReader> reader_;
};

}  // namespace

CursorPtr open_range(const Place& place) { return std::make_unique<Range>(place); }

CursorPtr open_slices(const Place& place) { return std::make_unique<Slices>(place.arguments()); }

CursorPtr open_elements(Elements elements) { return std::make_unique<Listed>(std::move(elements)); }

CursorPtr open_tensors(const Place& place) {
  return open_elements(std::make_shared<const std::vector<Element>>(1, Element{place.arguments()}));
}

CursorPtr open_window(const Place& place) {
  HR_ASSERT(place.scope && place.scope->window);
  return open_elements(place.scope->window);
}

CursorPtr open_foreign(const Place& place) {
  return std::make_unique<Foreign>(place.step->foreign(place.arguments()));
}

// TensorFlow reads the names with a scheme, such as gs://, and the other kinds of compression.
CursorPtr open_records(const Place& place) {
  const Tensor& names = place.argument(0);
  const Tensor& kind = place.argument(1);
  const auto has_scheme = [](const std::string& name) {
    return name.find("://") != std::string::npos;
  };
  const std::optional<formats::Compression> compression =
      kind.rank() == 0 ? formats::compression_named(*kind.data<std::string>()) : std::nullopt;
  if (!compression || names.rank() > 1 ||
      std::ranges::any_of(names.values<std::string>(), has_scheme)) {
    return open_foreign(place);
  }
  return std::make_unique<Records>(names, *compression);
}

}  // namespace headrace::data
