#include "lower/compose/windows.h"

#include <algorithm>
#include <tuple>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

bool is_positive_extent(int64_t number) { return number > 0 && is_extent(number); }

bool has_channels_first(const std::string& format) {
  if (format == "NHWC" || format == "NDHWC" || format == "CHANNELS_LAST") return false;
  require(format == "NCHW" || format == "NCDHW" || format == "CHANNELS_FIRST",
          "data_format \"{}\" is not supported", format);
  return true;
}

void read_explicit_padding(const Op& op, const Layout& layout, Window& sliding) {
  const Shape pairs = op.attr_ints("explicit_paddings");
  require(std::all_of(pairs.begin(), pairs.end(), is_extent),
          "explicit_paddings {} must not be negative or absurdly large", pairs);
  for (size_t side = 0; side < 2; ++side) {
    Shape margins;
    for (size_t i = side; i < pairs.size(); i += 2) margins.push_back(pairs[i]);
    margins = layout.reordered(margins, "each side of explicit_paddings");
    require(margins.front() == 0 && margins.back() == 0,
            "explicit_paddings {} must not pad the batch or the channels", pairs);
    (side == 0 ? sliding.low : sliding.high) = subshape(margins, 1, layout.rank() - 1);
  }
}

}  // namespace

std::pair<Extent, Extent> same_margins(const Extent& extent, int64_t span, int64_t stride) {
  if (span == 1) return {0, 0};
  const Extent lacking = (ceil_div(extent, stride) - 1) * stride + span - extent;
  const Extent total = span >= stride ? lacking : greater(lacking, 0);
  // The total lies between these two, so one of its halves is often the same for all extents.
  const int64_t least = std::max<int64_t>(span - stride, 0);
  const int64_t most = span - 1;
  if (least / 2 == most / 2) return {most / 2, total - most / 2};
  if (ceil_div(least, 2) == ceil_div(most, 2))
    return {total - ceil_div(most, 2), ceil_div(most, 2)};
  return {total / 2, total - total / 2};
}

Layout::Layout(const Op& op, int spatial)
    : spatial_(spatial),
      channels_first_(has_channels_first(op.attr_string("data_format", "NHWC"))) {}

Shape Layout::reordered(const Shape& list, std::string_view what) const {
  return reordered(Extents(list), what).fixed();
}

Extents Layout::reordered(Extents list, std::string_view what) const {
  require(std::ssize(list) == rank(), "{} must have {} entries, but is {}", what, rank(), list);
  if (channels_first_) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  return list;
}

Shape Layout::spatial_entries(const Shape& list, std::string_view what) const {
  const Shape entries = reordered(list, what);
  require(entries.front() == 1 && entries.back() == 1,
          "{} must be 1 for the batch and the channels, but is {}", what, list);
  return subshape(entries, 1, rank() - 1);
}

Value Layout::to_channels_last(Value x, std::string_view what) const {
  of_rank(x, rank(), what);
  return channels_first_ ? move_axis(x, 1, -1) : x;
}

Value Layout::from_channels_last(Value x) const {
  return channels_first_ ? move_axis(x, -1, 1) : x;
}

bool Window::is_padded() const {
  const Extents none(window.size(), 0);
  return !low.is(none) || !high.is(none);
}

Extents Sliding::result_shape(const Extent& channels) const {
  return joined(joined({image.front()}, positions), Extents{channels});
}

Value Window::windows_of(Value x, const ir::Operand& fill) const {
  Extents before = joined({0}, low);
  Extents after = joined({0}, high);
  before.resize(x.rank(), 0);
  after.resize(x.rank(), 0);
  return windows(pad(x, before, after, fill), 1, window, strides, dilations);
}

Shape Window::window_axes() const { return axis_range(-spatial(), 0); }

Window padded_window(const Op& op, const Layout& layout, const Extents& image, Shape window,
                     Shape strides, Shape dilations) {
  const size_t spatial = layout.spatial();
  if (dilations.empty()) dilations.assign(spatial, 1);
  for (const Shape* list : {&window, &strides, &dilations}) {
    require(std::all_of(list->begin(), list->end(), is_positive_extent),
            "window {}, strides {} and dilations {} must be positive", window, strides, dilations);
  }
  element_count(image);
  Window sliding{std::move(window), std::move(strides), std::move(dilations), Shape(spatial, 0),
                 Shape(spatial, 0)};
  const std::string padding = op.attr_string("padding");
  require(padding == "VALID" || padding == "SAME" || padding == "EXPLICIT",
          "padding \"{}\" is not VALID, SAME or EXPLICIT", padding);
  if (padding == "EXPLICIT") read_explicit_padding(op, layout, sliding);
  for (size_t a = 0; a < spatial; ++a) {
    const Extent& extent = image.at(a + 1);
    const int64_t stride = sliding.strides[a];
    const int64_t span = element_count(Shape{sliding.window[a] - 1, sliding.dilations[a]}) + 1;
    if (padding == "SAME")
      std::tie(sliding.low[a], sliding.high[a]) = same_margins(extent, span, stride);
    require(extent + sliding.low[a] + sliding.high[a] - span + 2 * stride > 0,
            "a window of {} does not fit an input of shape {}", sliding.window, image);
  }
  return sliding;
}

Sliding slide(const Op& op, const Layout& layout, Extents image, Shape window, Shape strides,
              Shape dilations) {
  Sliding sliding{
      padded_window(op, layout, image, std::move(window), std::move(strides), std::move(dilations)),
      std::move(image)};
  for (int a = 0; a < sliding.spatial(); ++a) {
    const int64_t span = (sliding.window[a] - 1) * sliding.dilations[a] + 1;
    const Extent padded = sliding.image[a + 1] + sliding.low[a] + sliding.high[a];
    sliding.positions.push_back(padded < span ? 0 : (padded - span) / sliding.strides[a] + 1);
  }
  return sliding;
}

}  // namespace headrace::lower
