#pragma once

// The geometry that convolutions, pooling and patches share. Images here have their channels last:
// [batch, spatial..., channels].

#include "lower/op.h"

namespace headrace::lower {

/// Where an op's data_format puts the channels, and how to move them to the end and back.
class Layout {
 public:
  Layout(const Op& op, int spatial);

  int spatial() const { return spatial_; }
  int rank() const { return spatial_ + 2; }
  /// A list with an entry for each axis, in channels-last order.
  Shape reordered(const Shape& list, std::string_view what) const;
  Extents reordered(Extents list, std::string_view what) const;
  /// The spatial entries of such a list, whose others must be 1.
  Shape spatial_entries(const Shape& list, std::string_view what) const;
  Value to_channels_last(Value x, std::string_view what) const;
  Value from_channels_last(Value x) const;

 private:
  int spatial_;
  bool channels_first_;
};

/// A window that slides over the spatial axes of an image. Each list has an entry for each such
/// axis.
struct Window {
  Shape window;
  Shape strides;
  Shape dilations;
  Extents low;  ///< Padding.
  Extents high;

  int spatial() const { return static_cast<int>(window.size()); }
  bool is_padded() const;
  /// The windows of `x` padded with `fill`: its shape with positions for the spatial axes, and then
  /// the window. `x` may have any axes after the spatial ones.
  Value windows_of(Value x, const ir::Operand& fill) const;
  /// The last axes of what `windows_of` gives.
  Shape window_axes() const;
};

/// A window on an image.
struct Sliding : Window {
  Extents image;      ///< The whole shape of the image.
  Extents positions;  ///< How many windows fit.

  /// [batch, positions..., channels].
  Extents result_shape(const Extent& channels) const;
};

/// The padding before and after an axis, which lets a window start at each multiple of `stride`.
std::pair<Extent, Extent> same_margins(const Extent& extent, int64_t span, int64_t stride);
/// Applies the op's padding and explicit_paddings. `dilations` defaults to ones. With a stride,
/// the SAME padding of an open extent is open too.
Window padded_window(const Op& op, const Layout& layout, const Extents& image, Shape window,
                     Shape strides, Shape dilations = {});
Sliding slide(const Op& op, const Layout& layout, Extents image, Shape window, Shape strides,
              Shape dilations = {});

}  // namespace headrace::lower
