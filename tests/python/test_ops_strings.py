"""Strings, Unicode, hashing, and parsing text and records."""

import gzip
import string
import zlib

import numpy as np
import pytest
import tensorflow as tf

from oracle import TF_VERSION, check, check_error, check_op_error, integers, normal

raw = tf.raw_ops
s = tf.strings


def texts(*items):
    return np.array([x.encode() if isinstance(x, str) else x for x in items], object)


TEXTS = texts(
    "",
    " ",
    "a",
    "Hello, wide  World! ",
    "\t,a,,b,\n",
    "Straße İstanbul ΟΔΟΣ",
    "猫が好き。🙂 x",
    "1+1=2\v3",
    "aaa" * 30,
    "one\ntwo\n",
    "a,b",
    "<>a<><>b",
)
INVALID = texts(
    b"\xff", b"a\xc3", b"\xe2\x82z\x01", b"\xed\xa0\x80ok", b"\xc0\xaf", b"\xf0\x9f\x99"
)


def test_joins():
    def everything(x, ids):
        return [
            s.join([x, "-", x[::-1]], separator="::"),
            [s.reduce_join(x, axis, separator="|") for axis in (0, -1, [2, 0], [0, 1], [], None)],
            s.reduce_join(x[:0], 0, keepdims=True),
            s.unsorted_segment_join(x, ids, 4, separator="+"),
        ]

    check(everything, TEXTS.reshape(2, 3, 2), integers(2, 3, high=3))


@pytest.mark.parametrize("x", [TEXTS, TEXTS[:0], np.tile(TEXTS, 200)], ids=len)
def test_splits(x):
    def everything(x):
        return [
            [
                raw.StringSplit(input=x, delimiter=d, skip_empty=skip)
                for d in ("", ",", ", ")
                for skip in (False, True)
            ],
            [
                raw.StringSplitV2(input=x, sep=sep, maxsplit=most)
                for sep in ("", ",", "<>")
                for most in (-1, 0, 1, 2)
            ],
            s.bytes_split(x),
        ]

    check(everything, x)


def test_ngrams():
    def everything(x):
        words = s.split(x)
        return [
            s.ngrams(words, [1, 3]),
            s.ngrams(words, 2, "_", pad_values=("<", ">")),
            s.ngrams(words, [3, 4], pad_values="#", padding_width=1),
            s.ngrams(words, 6, pad_values="#", padding_width=1, preserve_short_sequences=True),
            s.ngrams(words[:2], 2, pad_values="#"),
        ]

    check(everything, TEXTS)


def test_elementwise():
    def everything(x):
        return [
            [s.strip(x), s.length(x), s.length(x, "UTF8_CHAR")],
            [change(x, encoding) for change in (s.lower, s.upper) for encoding in ("", "utf-8")],
            [tf.io.encode_base64(x, pad) for pad in (False, True)],
            [tf.io.decode_base64(tf.io.encode_base64(x, pad)) for pad in (False, True)],
        ]

    check(everything, TEXTS.reshape(3, 4))
    check_error(tf.io.decode_base64, texts("a+b/"), match="base64")


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substr(unit):
    x = texts("abcdef", "猫が好きです", "é1ü2ö3")
    position, length = np.int32([[0], [2], [-1], [-4], [6]]), np.int32([[3], [99], [1], [2], [0]])
    check(
        lambda x, p, n: [s.substr(x, p, n, unit=unit), s.substr(x, 1, -1, unit=unit)],
        x,
        position,
        length,
    )
    check_error(lambda x: s.substr(x, 7, 1, unit=unit), x, match="out of range")


PATTERNS = [
    "", "a*", "a|ab", r"\s+", r"[^\S\n]+", r"[\s,]", r"^\w+", "$",
    r"(?m)^.|.$", r"(?i)STRA.E", r"\b", r"\p{Han}+", r"[\pL\p{Nd}]+", r"\P{Greek}", r"[[:punct:]]",
    r"[\w-.]+", "[:,:]", r"\Q1+1\E.*", r"(?s).*", r"(?P<x>a)(,)?", "a{2,3}?", r"[]a]\v?",
    r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']',
]  # fmt: skip


def test_regular_expressions():
    def everything(x, pattern):
        return [
            [(s.regex_full_match(x, p), s.regex_replace(x, p, r"<\0\\>")) for p in PATTERNS],
            s.regex_replace(x, r"(\w)(\w)?", r"\2-\1", replace_global=False),
            s.regex_replace(x, "a", r"\3"),
            raw.RegexReplace(input=x, pattern=pattern, rewrite="_"),
            raw.RegexFullMatch(input=x, pattern=pattern),
        ]

    check(
        everything,
        np.concatenate([TEXTS, texts(string.punctuation, "ab")]),
        texts("a+").reshape(()),
    )
    check(lambda x: [s.regex_replace(x, "[a-z]", "_"), s.regex_full_match(x, ".*")], INVALID[:3])
    check_error(lambda x: s.regex_replace(x, "(", ""), TEXTS, match="invalid pattern")


def test_regular_expressions_beyond_ascii():
    patterns = [r"\W", r"\D", r"\S", r"\B", r"\C", "[^a]", ".", "", r"(?i)k", r"[[:^alpha:]]"]

    def everything(x):
        return [(s.regex_replace(x, p, "_"), s.regex_full_match(x, f"({p})*")) for p in patterns]

    check(everything, np.concatenate([texts("it\u2019s 5\u20ac", "\u212a"), INVALID]))


def test_regular_expressions_never_backtrack():
    check(lambda x: s.regex_full_match(x, "(a|aa)+(b|c)"), texts("a" * 200))
    for pattern in (r"(a)\1", "a(?=b)", "a++"):
        check_error(lambda x, p=pattern: s.regex_replace(x, p, ""), TEXTS, match="invalid pattern")


def test_hashes():
    def everything(x, numbers):
        return [
            s.to_hash_bucket(x, 2**62),
            s.to_hash_bucket_fast(x, 1000003),
            s.to_hash_bucket_strong(x, 2**62, key=[7, -9]),
            [tf.fingerprint(y) for y in (x, tf.reshape(x, [-1, 4]), numbers, x[:0])],
        ]

    check(everything, texts(*(string.printable[:n] for n in range(100))), normal(3, 5))


@pytest.mark.parametrize("errors", ["replace", "ignore"])
def test_unicode(errors):
    def everything(x, points):
        options = {"errors": errors, "replacement_char": 63}
        wide = s.unicode_transcode(x, "UTF-8", "UTF-16-BE", **options)
        return [
            s.unicode_decode_with_offsets(x, "UTF-8", replace_control_characters=True, **options),
            s.unicode_decode(wide, "UTF-16-BE"),
            s.unicode_transcode(x, "ISO-8859-1", "UTF-8"),
            s.unicode_split(x, "UTF-8", errors),
            [s.unicode_encode(points, to, **options) for to in ("UTF-8", "UTF-16-BE", "UTF-32-BE")],
            s.unicode_script(points),
        ]

    points = np.int32([[65, 0x3B1, 0x732B, 0x1F642], [-1, 0xD800, 0x110000, 0xFFFE]])
    check(everything, np.concatenate([TEXTS, INVALID]), points)


def test_strict_unicode():
    check_error(
        lambda x: s.unicode_transcode(x, "UTF-8", "UTF-8", "strict"),
        INVALID,
        match="invalid encoding",
    )
    check_error(
        lambda x: s.unicode_transcode(x, "Klingon", "UTF-8"), TEXTS, match="unknown encoding"
    )


def test_numbers_to_text():
    def everything(x, n):
        formats = [
            {},
            {"precision": 2},
            {"scientific": True},
            {"shortest": True},
            {"precision": 0, "fill": "#"},
        ]
        formats += [{"width": 12, "fill": fill} for fill in ("", "0", "-", "+", " ")]
        return [
            [s.as_string(x, **options) for options in formats],
            [
                s.as_string(tf.cast(x[:4], t), precision=3)
                for t in (tf.float16, tf.float64, tf.complex64)
            ],
            [s.as_string(tf.cast(n, t), width=5, fill="0") for t in (tf.int8, tf.int64, tf.uint64)],
            s.as_string(n > 0),
            s.format("{} and {}; {}", [x, n[0], tf.reshape(tf.range(56), [7, 2, 4])]),
            s.format(
                "{}{}{}{}",
                [n > 0, tf.constant(['a"b', "c\n"]), "d", tf.cast(x, tf.float64)],
                summarize=-1,
            ),
        ]

    x = np.float32([0, -1.5, 0.1, 1234.5678, 1e-7, 3e20, np.inf, np.nan])
    check(everything, x, np.int32([0, -7, 123456]))


def test_text_to_numbers():
    def everything(x, n):
        return [s.to_number(x, t) for t in (tf.float32, tf.float64)], [
            s.to_number(n, t) for t in (tf.int32, tf.int64)
        ]

    infinity = "-Infinity" if TF_VERSION >= (2, 19) else "-inf"
    x = texts("1", " -2.5e3 ", "+.5", "7.", "inf", infinity, "NaN", "1e50", "1e-60", "0x1F")
    check(everything, x, texts("0", "-2147483648", " 12 ", "007"))
    for bad, dtype in [
        ("", tf.float32),
        ("1,5", tf.float32),
        ("1.5", tf.int32),
        ("2147483648", tf.int32),
    ]:
        check_error(lambda x, dtype=dtype: s.to_number(x, dtype), texts(bad), match="not a valid")


def test_bytes():
    def everything(x, packed, numbers):
        return [
            [
                tf.io.decode_raw(x, t, little)
                for t in (tf.uint8, tf.int16, tf.float32, tf.complex64)
                for little in (False, True)
            ],
            [tf.io.decode_raw(x, tf.int32, fixed_length=length) for length in (4, 12)],
            tf.io.decode_raw(x[:0], tf.int32),
            tf.io.decode_compressed(packed[0], "ZLIB"),
            tf.io.decode_compressed(packed[1], "GZIP"),
            [
                tf.io.serialize_tensor(y)
                for y in (numbers, numbers[0, 0], numbers[:0], x, numbers > 0)
            ],
            [tf.io.parse_tensor(tf.io.serialize_tensor(y), y.dtype) for y in (numbers, x)],
        ]

    long = b"words " * 9000
    check(
        everything,
        texts("abcdefgh", "12345678"),
        texts(zlib.compress(long), gzip.compress(long)),
        normal(2, 3),
    )
    check_op_error("DecodeRaw", bytes=texts("ab", "c"), out_type=tf.uint8, match="one length")
    check_op_error("DecodeCompressed", bytes=TEXTS, compression_type="ZLIB", match="inflate")


def test_csv():
    def four_fields(x):
        return tf.io.decode_csv(x, [[0], [1.5], ["none"], tf.zeros([0], tf.int64)], na_value="NA")

    def everything(x):
        return [
            four_fields(x),
            tf.io.decode_csv(x, [[""], [""]], select_cols=[1, 2]),
            tf.io.decode_csv(x[:2], [[""], [""]], field_delim="2", use_quote_delim=False),
        ]

    check(everything, texts('1,2.5,"a,""b""",7', ",NA,,2", '"3", 4 , c ,"5"'))
    for bad in ("1,2,3", "1,2,x,", "x,2,3,4", '1,2,a"b,4', '1,2,"a,4'):
        check_error(four_fields, texts(bad), match="record 0")


def feature(values):
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return tf.train.Feature(**{kinds[type(values[0])]: {"value": values}} if values else {})


def features(**named):
    return {"feature": {name: feature(values) for name, values in named.items()}}


def example(**named):
    return tf.train.Example(features=features(**named)).SerializeToString()


EXAMPLES = texts(
    example(n=[1, -2], x=[0.5], words=[b"a", b"bc"], pairs=[1.0, 2.0, 3.0, 4.0], other=[1]),
    example(n=[3, 2**40], words=[], pairs=[5.0, 6.0]),
    # Joined messages merge, and the later feature wins.
    example(n=[0, 0], words=[b"old"]) + example(x=[7.0], words=[b"", b"d", b"e"]),
)
FIXED = {
    "n": tf.io.FixedLenFeature([2], tf.int64),
    "x": tf.io.FixedLenFeature([], tf.float32, -1.0),
}
VARIABLE = {
    "words": tf.io.VarLenFeature(tf.string),
    "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, True, 9.0),
    "ragged": tf.io.RaggedFeature(tf.int64, "other"),
}


@pytest.mark.parametrize("x", [EXAMPLES, EXAMPLES[:0], np.tile(EXAMPLES, 300)], ids=len)
def test_parse_example(x):
    check(lambda x: [tf.io.parse_example(x, spec) for spec in (FIXED, FIXED | VARIABLE)], x)


def test_parse_example_in_its_other_forms():
    def everything(x):
        given = {"sparse_keys": ["words"], "dense_keys": ["x"], "dense_defaults": [[2.0]]}
        given |= {"sparse_types": [tf.string], "dense_shapes": [[1]]}
        return [
            tf.io.parse_single_example(x[0], FIXED | VARIABLE),
            raw.ParseExample(serialized=x, names=[], **given),
            raw.ParseSingleExample(serialized=x[1], num_sparse=1, **given),
        ]

    check(everything, EXAMPLES)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (example(x=[1.0]), 'lacks feature "n"'),
        (example(n=[1]), "1 values"),
        (example(n=[b"a"]), "holds string"),
        (EXAMPLES[0][:-3], "cannot parse"),
    ],
    ids=["missing", "short", "mistyped", "cut"],
)
def test_bad_examples(record, message):
    check_error(lambda x: tf.io.parse_example(x, FIXED), texts(record), match=message)


def test_parse_sequence_example():
    def sequence(context, **lists):
        steps = {
            name: tf.train.FeatureList(feature=map(feature, values))
            for name, values in lists.items()
        }
        message = tf.train.SequenceExample(
            context=features(**context), feature_lists={"feature_list": steps}
        )
        return message.SerializeToString()

    def everything(x):
        context = FIXED | {"words": VARIABLE["words"], "ragged": VARIABLE["ragged"]}
        lists = {
            "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True),
            "tags": tf.io.VarLenFeature(tf.string),
            "ragged_tags": tf.io.RaggedFeature(tf.int64, "ids"),
        }
        return [
            tf.io.parse_sequence_example(x, context, lists),
            tf.io.parse_single_sequence_example(x[0], context, lists),
            raw.ParseSingleSequenceExample(
                serialized=x[0],
                feature_list_dense_missing_assumed_empty=["absent"],
                context_sparse_keys=["words"],
                context_dense_keys=[],
                feature_list_sparse_keys=["tags"],
                feature_list_dense_keys=["pairs", "absent"],
                context_dense_defaults=[],
                debug_name="",
                context_sparse_types=[tf.string],
                feature_list_sparse_types=[tf.string],
                feature_list_dense_types=[tf.float32, tf.int64],
                feature_list_dense_shapes=[[2], []],
            ),
        ]

    first = sequence(
        {"n": [1, 2], "words": [b"w"]},
        pairs=[[1.0, 2.0], [3.0, 4.0]],
        tags=[[b"a"], [], [b"b", b"c"]],
    )
    check(
        everything,
        texts(
            first,
            sequence({"n": [3, 4], "x": [0.5], "other": [8]}, tags=[[b"d"]], ids=[[1, 2], [3]]),
        ),
    )
