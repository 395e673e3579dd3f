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
  Shape reordered(Shape list, std::string_view what) const;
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
  Shape low;  ///< Padding.
  Shape high;

  int spatial() const { return static_cast<int>(window.size()); }
  bool is_padded() const;
  /// The windows of `x` padded with `fill`: its shape with positions for the spatial axes, and then
  /// the window. `x` may have any axes after the spatial ones.
  Value windows_of(Value x, const ir::Operand& fill) const;
  /// The last axes of what `windows_of` gives.
  Shape window_axes() const;
};

/// A window on an image of fixed shape.
struct Sliding : Window {
  Shape image;      ///< The whole shape of the image.
  Shape positions;  ///< How many windows fit.

  /// [batch, positions..., channels].
  Shape result_shape(int64_t channels) const;
};

/// Applies the op's padding and explicit_paddings. `dilations` defaults to ones. With a stride,
/// SAME padding depends on an open extent's remainder, so each remainder has a plan of its own.
Window padded_window(const Op& op, const Layout& layout, const Extents& image, Shape window,
                     Shape strides, Shape dilations = {});
Sliding slide(const Op& op, const Layout& layout, Shape image, Shape window, Shape strides,
              Shape dilations = {});

}  // namespace headrace::lower
