"""Texts and vocabularies for the tests of tokenisers."""

import collections
import functools
import random
import re
import unicodedata
from pydoc_data.topics import topics

# Planes 4 to 13 are empty, and 15 and 16 are private, so a few stand for each.
CODE_POINTS = [
    *range(1, 0xD800),
    *range(0xE000, 0x32400),
    *range(0xE0000, 0xE1010),
    *range(0x10FFF0, 0x110000),
]
AWKWARD = [
    *"\0\t\n\r\x0b\x1f\x7f\x85\xa0\xad\u1680\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"#,.'-$^`¿—…。中文𠀀豈ßẞİıΣςǅﬁÅ½㍿ﷺ한각\u0301\u0323\u0345\u05b0\u0f73😀🏽▁",
    *["##", "###", "##s", "[UNK]", "[unused7]", "<s>", "</s>", "<unk>", "  ", "x" * 101, "é" * 51],
]
NOT_UTF8 = [b"\xff", b"\x80", b"\xc3", b"\xe2\x82", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80"]


def english():
    """Python's own manual, as lines."""
    return [line for name in sorted(topics) for line in topics[name].splitlines() if line.strip()]


def every_character():
    """Each character alone, inside a word and before an accent."""
    words = [f"{c} A{c}s{c}\u0323" for c in map(chr, CODE_POINTS)]
    return [" ".join(words[i : i + 64]).encode() for i in range(0, len(words), 64)]


@functools.cache
def _by_category():
    groups = collections.defaultdict(list)
    for character in map(chr, CODE_POINTS):
        groups[unicodedata.category(character)].append(character)
    return list(groups.values())


def generated(count, seed=0):
    """Mixtures of words, characters of every category, and bytes that are not UTF-8."""
    draw = random.Random(seed)
    words = " ".join(english()[:500]).split()
    makers = [
        lambda: draw.choice(words).encode(),
        lambda: b" ",
        lambda: draw.choice(AWKWARD).encode(),
        lambda: draw.choice(draw.choice(_by_category())).encode(),
        lambda: draw.choice(NOT_UTF8),
    ]
    parts = lambda: draw.choices(makers, [6, 6, 5, 4, 0.4], k=draw.randrange(24))
    return [b"".join(make() for make in parts()) for _ in range(count)]


@functools.cache
def wordpiece_vocabulary():
    """Common words and endings, and most letters, so that all but a few words can be cut."""
    counts = collections.Counter(re.findall("[A-Za-z]+", " ".join(english())))
    words = [word for word, _ in counts.most_common(1500)]
    letters = [*"abcdefghijklmnoprstuvwxyzABCDEFGHILMNOPRSTW012345éßσ한\u1112\u1161\u0323😀"]
    endings = [word[-length:] for word in words[:400] for length in (2, 3, 4)] + letters
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[unused7]", *",.#'中。", *letters, *words]
    return list(dict.fromkeys(pieces + ["##" + ending for ending in endings]))
