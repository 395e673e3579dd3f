"""The gradients of resizes, which gather where the sizes are fixed."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, normal

raw = tf.raw_ops


# Most sources have no reader, one, a few, or more than are unrolled.
@pytest.mark.parametrize("size", [(2, 3), (9, 11), (20, 31), (150, 12)])
def test_an_infinite_gradient_reaches_only_the_pixels_that_were_read(size):
    def gradients(dy, x):
        return [
            raw.ResizeBilinearGrad(grads=dy, original_image=x, half_pixel_centers=True),
            raw.ResizeNearestNeighborGrad(grads=dy, size=[10, 13]),
        ]

    dy = normal(2, *size, 3)
    dy[0, 0, 0, 0], dy[1, 1, 1, 1] = np.inf, -np.inf
    check(gradients, dy, normal(2, 10, 13, 3))
