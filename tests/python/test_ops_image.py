"""Resizing, warping, colour, boxes and image files."""

import base64
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, check, check_op, check_op_error, integers, normal, uniform

raw = tf.raw_ops
slow = pytest.mark.slow
SIZES = [
    ((2, 5, 7, 3), [11, 4]),
    ((1, 4, 3, 17), [8, 12]),
    ((1, 40, 1, 1), [1, 3]),
    pytest.param((0, 3, 3, 2), [2, 2], marks=slow),
    pytest.param((2, 301, 217, 3), [224, 224], marks=slow),
    pytest.param((1, 33, 33, 40), [129, 129], marks=slow),
]


@pytest.mark.parametrize(("shape", "size"), SIZES)
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize(shape, size, options):
    def everything(x, gradient):
        given = {"images": x, "size": size, **options}
        back = {"grads": gradient, "original_image": x, **options}
        return [
            raw.ResizeBilinear(**given),
            raw.ResizeBicubic(**given),
            raw.ResizeNearestNeighbor(**given),
            None if "half_pixel_centers" in options else raw.ResizeArea(**given),
            raw.ResizeBilinearGrad(**back),
            raw.ResizeBicubicGrad(**back),
            raw.ResizeNearestNeighborGrad(grads=gradient, size=shape[1:3], **options),
        ]

    check(everything, normal(*shape), normal(shape[0], *size, shape[3]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_resize_other_dtypes(dtype):
    def everything(x):
        return [
            tf.image.resize(x, [9, 5], method)
            for method in ("bilinear", "nearest", "area", "bicubic")
        ]

    check(everything, integers(1, 6, 8, 3, high=255, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(7, 9, 2), (1, 1, 3), (30, 2, 3), (5, 40, 4)])
def test_resize_of_a_lone_picture(shape, dtype):
    sizes = [3, 1], [11, 23], [64, 50]
    resize = lambda x: [tf.image.resize(x, size) for size in sizes]
    check(resize, integers(*shape, high=255).astype(dtype))


FILTERS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    "kernel", [pytest.param(k, marks=[] if k == "lanczos3" else slow) for k in FILTERS]
)
def test_scale_and_translate(kernel, antialias):
    def both_ways(x):
        options = {
            "scale": [0.3, 1.7],
            "translation": [1.5, -2.0],
            "kernel_type": kernel,
            "antialias": antialias,
        }
        y = raw.ScaleAndTranslate(images=x, size=[14, 19], **options)
        return y, raw.ScaleAndTranslateGrad(grads=y, original_image=x, **options)

    check(both_ways, normal(2, 37, 11, 3))


def test_bad_resizes():
    x = normal(1, 2, 2, 1)
    check_op_error("ResizeBilinear", images=x, size=np.int32([0, 3]), match="cannot resize")
    check_op_error("ResizeBicubic", images=x[0], size=[3, 3], match="rank 4")
    check_op_error("ResizeArea", images=x[:, :0], size=[3, 3], match="cannot resize")


@pytest.mark.parametrize(
    ("count", "size"),
    [(9, [5, 4]), (3, [1, 1]), (0, [2, 2]), pytest.param(300, [14, 14], marks=slow)],
)
def test_crop_and_resize(count, size):
    def everything(image, boxes, which, gradient):
        where = {"boxes": boxes, "box_ind": which}
        results = [raw.CropAndResizeGradBoxes(grads=gradient, image=image, **where)]
        for method in ("bilinear", "nearest"):
            results += [
                raw.CropAndResize(
                    image=image, crop_size=size, method=method, extrapolation_value=7.0, **where
                ),
                raw.CropAndResizeGradImage(
                    grads=gradient, image_size=image.shape, T=tf.float32, method=method, **where
                ),
            ]
        return results

    boxes = uniform(count, 4, low=-0.2, high=1.2)
    check(
        everything,
        normal(3, 12, 9, 5),
        boxes,
        integers(count, high=3),
        normal(count, *size, 5),
        tolerance=1e-4,
    )


def test_a_box_in_no_image():
    given = {"image": normal(1, 2, 2, 1), "boxes": uniform(1, 4), "crop_size": [2, 2]}
    check_op_error("CropAndResize", **given, box_ind=np.int32([1]), match="box_index")


@pytest.mark.parametrize("mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
def test_projective_transform(mode):
    def everything(x, transforms):
        options = {"output_shape": [23, 18], "fill_mode": mode}
        return [
            raw.ImageProjectiveTransformV3(
                images=x, transforms=transforms, fill_value=3.0, interpolation="BILINEAR", **options
            ),
            raw.ImageProjectiveTransformV2(
                images=tf.cast(x, tf.uint8),
                transforms=transforms[:1],
                interpolation="NEAREST",
                **options,
            ),
        ]

    transforms = np.float32(
        [[1.3, -0.8, 2.2, 0.7, 0.9, -15.1, 0.01, 0.002], [1, 0, -0.3, 0, 1, 0.6, -0.25, 0]]
    )
    check(everything, uniform(2, 8, 7, 3, high=255), transforms, tolerance=1e-4)


def test_extract_glimpse():
    def everything(x, offsets):
        return [
            op(
                input=x,
                size=[3, 4],
                offsets=offsets * (1 if normalized else 5),
                centered=centered,
                normalized=normalized,
                noise="zero",
                uniform_noise=False,
            )
            for op in (raw.ExtractGlimpse, raw.ExtractGlimpseV2)
            for centered in (False, True)
            for normalized in (False, True)
        ]

    check(everything, normal(6, 9, 8, 2), uniform(6, 2, low=-1))


@pytest.mark.parametrize("shape", [(2, 31, 17, 3), (0, 2, 3)])
def test_colour(shape):
    def everything(x):
        return [
            tf.image.rgb_to_hsv(x),
            tf.image.hsv_to_rgb(tf.cast(x, tf.float64)),
            [raw.AdjustHue(images=x - 0.3, delta=delta) for delta in (-0.7, 0.25)],
            [raw.AdjustSaturation(images=x, scale=scale) for scale in (0.4, 3.0)],
            raw.AdjustContrastv2(images=x, contrast_factor=1.7),
        ]

    # Few levels, so that channels tie and some pixels are grey or black.
    check(everything, integers(*shape, high=6, dtype=np.float32) / 5)


@pytest.mark.parametrize(
    "shape", [(2, 7, 5, 3), (1, 1, 2), pytest.param((2, 224, 225, 3), marks=slow)]
)
def test_contrast_to_the_last_bit(shape):
    check(
        lambda x: tf.image.adjust_contrast(x, 2.3), uniform(*shape, dtype=np.float64), tolerance=0
    )


def random_boxes(*shape):
    corners = uniform(*shape, 2)
    return np.concatenate([corners, corners + normal(*shape, 2) / 5], -1)


@pytest.mark.parametrize("count", [0, 200, pytest.param(5000, marks=slow)])
def test_non_max_suppression(count):
    def everything(boxes, scores, overlaps):
        given = {"boxes": boxes, "scores": scores, "max_output_size": 150, "iou_threshold": 0.3}
        scored = {**given, "score_threshold": 0.4}
        return [
            raw.NonMaxSuppression(**given),
            raw.NonMaxSuppressionV2(**given),
            raw.NonMaxSuppressionV3(**scored),
            raw.NonMaxSuppressionV4(**scored),
            raw.NonMaxSuppressionV4(**scored, pad_to_max_output_size=True),
            raw.NonMaxSuppressionV5(**scored, soft_nms_sigma=0.0),
            raw.NonMaxSuppressionV5(**scored, soft_nms_sigma=0.5, pad_to_max_output_size=True),
            tf.image.non_max_suppression_overlaps(overlaps, scores[:20], 9, 0.8),
        ]

    few = min(count, 20)
    check(everything, random_boxes(count), uniform(count).round(2), uniform(few, few))


@pytest.mark.parametrize(
    ("variants", "options"), [(1, {}), (4, {"pad_per_class": True, "clip_boxes": False})]
)
def test_combined_non_max_suppression(variants, options):
    check(
        lambda boxes, scores: tf.image.combined_non_max_suppression(
            boxes, scores, 7, 30, 0.2, 0.6, **options
        ),
        random_boxes(2, 60, variants),
        uniform(2, 60, 4),
    )


@pytest.mark.parametrize("depth", [1, 3, 4])
def test_draw_bounding_boxes(depth):
    def both(x, boxes, colors):
        given = {"images": x, "boxes": boxes}
        return raw.DrawBoundingBoxes(**given), raw.DrawBoundingBoxesV2(**given, colors=colors)

    check(both, normal(2, 30, 20, depth), random_boxes(2, 40) * 1.3 - 0.15, uniform(3, 4))


def picture(height, width, channels, dtype=np.uint8):
    y, x, c = np.mgrid[:height, :width, :channels]
    waves = 0.5 + 0.4 * np.sin(y / 5 + c) * np.cos(x / 3) + uniform(height, width, channels) / 10
    return (waves * np.iinfo(dtype).max).astype(dtype)


def fed(contents):
    return np.array(contents, object)


def test_jpeg_encoding():
    def everything(x, quality):
        return [
            tf.io.encode_jpeg(x),
            tf.io.encode_jpeg(x[..., :1], quality=40, optimize_size=True, xmp_metadata="note"),
            tf.io.encode_jpeg(
                x, progressive=True, chroma_downsampling=False, density_unit="cm", x_density=9
            ),
            raw.EncodeJpegVariableQuality(images=x, quality=quality),
        ]

    check(everything, picture(45, 70, 3), np.int32(20))


@pytest.mark.parametrize(("channels", "progressive"), [(3, False), (3, True), (1, False)])
def test_jpeg_decoding(channels, progressive):
    def everything(file, window):
        return [
            [tf.io.decode_jpeg(file, channels) for channels in (0, 1, 3)],
            tf.io.decode_jpeg(file, ratio=4, dct_method="INTEGER_ACCURATE"),
            tf.io.decode_jpeg(file, fancy_upscaling=False),
            [tf.io.decode_image(file, dtype=dtype) for dtype in (tf.uint16, tf.float32)],
            tf.io.decode_and_crop_jpeg(file, window, fancy_upscaling=False),
            tf.io.extract_jpeg_shape(file),
            tf.io.decode_png(file),
        ]

    file = tf.io.encode_jpeg(picture(45, 70, channels), progressive=progressive).numpy()
    check(everything, fed(file), np.int32([5, 19, 30, 21]))


def png_decodings(file):
    return [
        tf.io.decode_image(file, channels, dtype)
        for channels in (0, 1, 3, 4)
        for dtype in (tf.uint8, tf.uint16, tf.float32)
    ]


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(1, np.uint8), (2, np.uint16), (3, np.uint8), (3, np.uint16), (4, np.uint8)],
)
def test_png(channels, dtype):
    x = picture(13, 21, channels, dtype)
    check(png_decodings, fed(tf.io.encode_png(x).numpy()))
    # The bytes depend on zlib's version, so TensorFlow reads back what headrace wrote.
    program = Program(lambda x: tf.io.encode_png(tf.stack([x, x[::-1]]), compression=3), x)
    files = program.model().run(program.feeds)[program.outputs[0]]
    np.testing.assert_array_equal(tf.io.decode_png(files[1], dtype=dtype), x[::-1])


def test_png_with_a_palette():
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    head = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 2, 2, 3, 0, 0, 0))
    palette = chunk(b"PLTE", bytes(range(10, 250, 20)))
    tail = chunk(b"IDAT", zlib.compress(b"\0\x1b\0\xe4")) + chunk(b"IEND", b"")
    check(png_decodings, fed(head + palette + chunk(b"tRNS", b"\x00\x80") + tail))


def gif_file(frames):
    """A GIF with 128 colours, so that each code is a byte. A frame is (top, left, pixels)."""
    parts = [
        b"GIF89a",
        struct.pack("<HHBBB", 6, 5, 0x86, 0, 0),
        integers(384, high=256, dtype=np.uint8).tobytes(),
    ]
    for top, left, pixels in frames:
        codes = b"\x80" + pixels.astype(np.uint8).tobytes() + b"\x81"
        transparent_three = b"\x21\xf9\x04\x01\x00\x00\x03\x00"
        place = b"," + struct.pack("<HHHHB", left, top, *pixels.shape[::-1], 0)
        parts += [transparent_three, place, bytes([7, len(codes)]), codes, b"\0"]
    return b"".join(parts) + b";"


ANIMATION = gif_file(
    [(0, 0, integers(5, 6)), (1, 2, integers(3, 3)), (0, 0, integers(5, 6, seed=1))]
)


def bmp_file(width, height, depth):
    rows = integers(abs(height), (width * depth + 3) // 4 * 4, high=256, dtype=np.uint8).tobytes()
    return (
        b"BM"
        + struct.pack("<I4xIIiiHH24x", 54 + len(rows), 54, 40, width, height, 1, 8 * depth)
        + rows
    )


def test_gif_and_bmp():
    def everything(gif, *bitmaps):
        return [
            tf.io.decode_gif(gif),
            tf.io.decode_image(gif),
            tf.io.decode_image(gif, expand_animations=False, dtype=tf.float32),
            [tf.io.decode_bmp(file, channels) for file in bitmaps for channels in (0, 3, 4)],
        ]

    bitmaps = [bmp_file(5, 3, 3), bmp_file(3, -4, 4), bmp_file(6, 2, 1)]
    check(everything, fed(ANIMATION), *map(fed, bitmaps))


@pytest.mark.parametrize("ending", [b"", b"?", b"!", b"!\xf9\x04\x01", b",\0\0"])
def test_a_gif_keeps_the_frames_before_its_damage(ending):
    check(tf.io.decode_gif, fed(ANIMATION[:-1] + ending))


def test_a_gif_that_ends_inside_a_frame():
    check(tf.io.decode_gif, fed(ANIMATION[:-10]))
    check_op_error("DecodeGif", contents=fed(gif_file([(0, 0, integers(5, 6))])[:-10]), match="GIF")


def test_an_interlaced_gif():
    file = bytearray(gif_file([(0, 0, integers(19, 3, high=128))]))
    flags_of_frame = 13 + 384 + 8 + 9
    file[flags_of_frame] = 0x40
    check(tf.io.decode_gif, fed(bytes(file)))


def test_damaged_images():
    x = picture(40, 40, 3)
    files = [
        tf.io.encode_jpeg(x).numpy(),
        tf.io.encode_png(x).numpy(),
        ANIMATION,
        bmp_file(9, 9, 3),
    ]
    check_op_error("DecodeImage", contents=fed(base64.b64encode(files[0])), match="expected a JPEG")
    for file in files:
        check_op_error("DecodeImage", contents=fed(file[: len(file) * 3 // 4]))
    program = Program(tf.io.decode_image, fed(b""))
    model = program.model()
    rng = np.random.default_rng(0)
    outcomes = set()
    for file in files * 40:
        changed = bytearray(file)
        changed[rng.integers(min(len(file), 700))] ^= 1 << rng.integers(8)
        try:
            model.run(dict.fromkeys(program.feeds, fed(bytes(changed))))
            outcomes.add("read")
        except hr.Error as error:
            outcomes.add("bug" if "bug" in str(error) else "refused")
    assert outcomes == {"read", "refused"}


def test_boxes_need_four_numbers():
    given = {"scores": uniform(3), "max_output_size": 2, "iou_threshold": 0.5}
    check_op_error("NonMaxSuppressionV2", boxes=uniform(3, 3), **given, match="boxes")
    check_op("NonMaxSuppressionV2", boxes=uniform(3, 4), **given | {"max_output_size": 0})
