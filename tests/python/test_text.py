"""TensorFlow Text's tokenisers beside the real ones. `make test-text` installs those."""

import functools
import io
import os
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
import sample_texts
from oracle import assert_same
from serving import Server

text = pytest.importorskip("tensorflow_text", reason="`make test-text` runs these")

TEXTS = tf.TensorSpec([None], tf.string, "texts")
VOCABULARY = sample_texts.wordpiece_vocabulary()


def ops_of(module):
    return sys.modules[f"tensorflow_text.python.ops.{module}"]


def table_of(pieces=VOCABULARY):
    entries = tf.lookup.KeyValueTensorInitializer(pieces, tf.range(len(pieces), dtype=tf.int64))
    return tf.lookup.StaticVocabularyTable(entries, num_oov_buckets=1)


@functools.cache
def sentencepiece_model(**options):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample_texts.english()[:2500]),
        model_writer=model,
        vocab_size=700,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


def sentencepiece_tokenizer(training=None, **options):
    return text.SentencepieceTokenizer(sentencepiece_model(**training or {}), **options)


def parts_of(results):
    """A nest of ragged tensors as a dict of plain ones."""
    return {f"part_{i}": x for i, x in enumerate(tf.nest.flatten(results, expand_composites=True))}


def saved(folder, owned, function, *specs):
    """Saves `function` as a signature. `owned` is whatever holds its tables."""
    module = tf.Module()
    module.owned = owned
    traced = tf.function(lambda *inputs: parts_of(function(*inputs)), autograph=False)
    signature = traced.get_concrete_function(*specs or [TEXTS])
    tf.saved_model.save(module, str(folder), signatures=signature)
    return signature


def assert_agree(model, signature, texts):
    texts = np.array(texts, object)
    want = signature(tf.constant(texts, tf.string))
    got = model(texts=texts)
    assert got.keys() == want.keys()
    for key in want:
        assert_same(got[key], want[key].numpy(), label=key)


def check(folder, owned, function, *batches, **options):
    signature = saved(folder, owned, function)
    model = hr.load(folder, **options)
    for texts in batches:
        assert_agree(model, signature, texts)
    return model


def wordpieces_of_words(tokenizer):
    return lambda texts: tokenizer.tokenize_with_offsets(tf.strings.split(texts, " "))


def fast_wordpiece(**options):
    return text.FastWordpieceTokenizer(VOCABULARY, **options)


TOKENIZERS = {
    "whitespace": text.WhitespaceTokenizer,
    "bert": lambda: text.BertTokenizer(table_of()),
    "bert_uncased": lambda: text.BertTokenizer(table_of(), lower_case=True),
    "bert_options": lambda: text.BertTokenizer(
        table_of(),
        token_out_type=tf.string,
        keep_whitespace=True,
        normalization_form="NFKC",
        preserve_unused_token=True,
    ),
    "bert_accents": lambda: text.BertTokenizer(
        table_of(),
        lower_case=True,
        token_out_type=tf.string,
        unknown_token=None,
        basic_tokenizer_class=ops_of("bert_tokenizer").AccentPreservingBasicTokenizer,
    ),
    "fast_bert": lambda: text.FastBertTokenizer(VOCABULARY),
    "fast_bert_uncased": lambda: text.FastBertTokenizer(
        VOCABULARY, lower_case_nfd_strip_accents=True, token_out_type=tf.string
    ),
    "fast_wordpiece": lambda: fast_wordpiece(token_out_type=tf.string, max_bytes_per_word=9),
    "fast_wordpiece_words": lambda: fast_wordpiece(no_pretokenization=True),
    "wordpiece_words": lambda: text.WordpieceTokenizer(table_of(), token_out_type=tf.int32),
    "wordpiece_characters_words": lambda: text.WordpieceTokenizer(
        table_of(), token_out_type=tf.string, split_unknown_characters=True, max_chars_per_token=3
    ),
    "wordpiece_no_unknown_words": lambda: text.WordpieceTokenizer(
        table_of(),
        token_out_type=tf.string,
        unknown_token=None,
        split_unknown_characters=True,
        max_bytes_per_word=12,
    ),
    "sentencepiece": lambda: sentencepiece_tokenizer(add_bos=True, add_eos=True),
    "sentencepiece_bpe": lambda: sentencepiece_tokenizer(
        {"model_type": "bpe", "byte_fallback": True}, out_type=tf.string, reverse=True, add_eos=True
    ),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def tokenizer(request, tmp_path_factory):
    """A loaded model that gives tokens and offsets, and the signature that it was saved from."""
    made = TOKENIZERS[request.param]()
    takes_words = request.param.endswith("_words")
    folder = tmp_path_factory.mktemp("tokenizer")
    function = wordpieces_of_words(made) if takes_words else made.tokenize_with_offsets
    signature = saved(folder, made, function)
    yield hr.load(folder), signature


def test_tokens_and_offsets_of_wikitext(tokenizer, shared):
    assert_agree(*tokenizer, (shared / "text/wikitext2-valid.txt").read_bytes().split(b"\n"))


def test_tokens_and_offsets_of_generated_unicode(tokenizer):
    for texts in sample_texts.generated(3000), [b"One."], [b"", b" "], []:
        assert_agree(*tokenizer, texts)


@pytest.mark.slow
def test_tokens_and_offsets_of_every_character(tokenizer):
    assert_agree(*tokenizer, sample_texts.every_character())


def test_normalisation(tmp_path):
    fast = [text.FastBertNormalizer(uncased) for uncased in (False, True)]

    def normalise(texts):
        results = [text.normalize_utf8(texts, form) for form in ("NFC", "nfkc", "NFD", "NFKD")]
        results += [text.case_fold_utf8(texts), fast[0].normalize(texts)]
        results += [tf.strings.lower(texts, "utf-8"), tf.strings.upper(texts, "utf-8")]
        for form in "NFC", "NFKC":
            normal, offsets_map = text.normalize_utf8_with_offsets_map(texts, form)
            offsets = tf.ragged.range(-1, tf.cast(tf.strings.length(normal), tf.int64) + 2)
            results += [normal, text.find_source_offsets(offsets_map, offsets)]
        return results, fast[1].normalize_with_offsets(texts)

    check(tmp_path, fast, normalise, sample_texts.generated(3000), sample_texts.every_character())


def test_splitting_at_patterns_and_code_points(tmp_path):
    older = ops_of("whitespace_tokenizer").gen_whitespace_tokenizer
    raw = ops_of("regex_split_ops").gen_regex_split_ops.regex_split_with_offsets
    patterns = [r"\s", r"(a)|\pN+", r"^.|\bs", r"[^\p{L}\P{^Mn}]", r"\PL\Q\pL[\E?", r"(?i)\p{Lu}e"]

    def split(texts):
        results = [
            text.regex_split_with_offsets(texts, p, keep) for p in patterns for keep in (p, "")
        ]
        results += [raw(texts, pattern, "") for pattern in ("e(.)s", "(a)(n)", "no group")]
        codes = tf.strings.unicode_decode(texts, "UTF-8")
        return results, older.whitespace_tokenize_with_offsets(codes.values, codes.row_splits)

    check(tmp_path, [], split, sample_texts.generated(1000))


def test_detokenising(tmp_path):
    bert = text.BertTokenizer(table_of())
    fast = fast_wordpiece(support_detokenization=True)
    pieces = sentencepiece_tokenizer(add_bos=True)
    backwards = sentencepiece_tokenizer(
        {"model_type": "bpe", "byte_fallback": True}, out_type=tf.string, reverse=True, add_eos=True
    )

    def there_and_back(texts):
        ids = pieces.tokenize(texts)
        return (
            bert.detokenize(bert.tokenize(texts).merge_dims(1, 2)),
            [each.detokenize(each.tokenize(texts)) for each in (fast, pieces, backwards)],
            [each.detokenize(ids[:, 2:]) for each in (fast, pieces, backwards)],
            pieces.string_to_id(pieces.id_to_string(ids)),
            pieces.string_to_id(texts),
            pieces.vocab_size(),
        )

    check(tmp_path, [bert, fast, pieces, backwards], there_and_back, sample_texts.generated(1000))


@pytest.mark.parametrize(
    ("training", "options"),
    [
        ({}, {}),
        ({"model_type": "bpe"}, {"add_bos": True, "reverse": True}),
        ({"add_dummy_prefix": False, "remove_extra_whitespaces": False}, {"add_eos": True}),
        ({"normalization_rule_name": "nfkc_cf", "unk_id": 3, "pad_id": 0}, {}),
    ],
)
def test_fast_sentencepiece(tmp_path, training, options):
    pieces = text.FastSentencepieceTokenizer(sentencepiece_model(**training), **options)

    def there_and_back(texts):
        ids = pieces.tokenize(texts)
        return ids, pieces.detokenize(ids), pieces.detokenize(ids[:, 2:])

    # TensorFlow Text's kernel overruns its memory if a call gives over 32,767 tokens.
    texts = [
        *sample_texts.english(),
        *sample_texts.generated(3000),
        *sample_texts.every_character(),
    ]
    batches = [texts[start : start + 20] for start in range(0, len(texts), 20)]
    model = check(tmp_path, pieces, there_and_back, *batches, [b"", b" ", b"a\t\n b "], [])
    apart = np.concatenate([model(texts=batch)["part_0"] for batch in batches[:400]])
    assert apart.size > 2**15
    assert_same(model(texts=texts[:8000])["part_0"], apart)


def test_sentencepiece_gives_its_best_cuts(tmp_path):
    best = sentencepiece_tokenizer(nbest_size=3, return_nbest=True, add_eos=True)
    check(tmp_path, best, best.tokenize_with_offsets, [b"", *sample_texts.english()[3000:3050]], [])


def test_sentencepiece_samples_anew_in_each_call(tmp_path):
    sampler = sentencepiece_tokenizer(nbest_size=-1, alpha=0.1)
    sentence = "The statement is evaluated in the current namespace of the function"
    saved(tmp_path, sampler, lambda _: [sampler.tokenize([sentence]).values for _ in "ab"])
    model = hr.load(tmp_path)
    cuts = [cut for _ in range(3) for cut in model(texts=[""]).values()]
    assert len({tuple(cut) for cut in cuts}) == 6
    assert {sampler.detokenize(cut).numpy() for cut in cuts} == {sentence.encode()}


def test_trimming_and_packing_for_bert(tmp_path):
    bert = text.FastBertTokenizer(VOCABULARY)

    def pack(texts):
        words = text.WhitespaceTokenizer().tokenize(texts)
        ids = [bert.tokenize(tf.roll(texts, shift, 0)) for shift in range(3)]
        trimmers = [text.RoundRobinTrimmer(room) for room in (0, 7, 29)]
        joined, kinds = text.combine_segments(trimmers[2].trim(ids[:2]), 2, 3)
        return (
            [(each.trim(ids), each.generate_mask(ids), each.trim([words])) for each in trimmers],
            text.WaterfallTrimmer(16).trim(ids),
            [text.pad_model_inputs(each, 32) for each in (joined, kinds)],
        )

    check(tmp_path, bert, pack, sample_texts.generated(300), [b""])


def test_a_vocabulary_file_and_a_mutable_table(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    bert = text.BertTokenizer(str(tmp_path / "vocab.txt"), lower_case=True)
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(VOCABULARY, tf.range(len(VOCABULARY), dtype=tf.int64))
    changing = text.WordpieceTokenizer(table)
    both = lambda texts: (bert.tokenize(texts), wordpieces_of_words(changing)(texts))
    texts = sample_texts.generated(200)
    model = check(tmp_path / "model", [bert, table], both, texts)
    copy = pickle.loads(pickle.dumps(model))
    assert_same(copy(texts=texts)["part_0"], model(texts=texts)["part_0"])


def test_tokenisers_under_hr_function():
    bert, pieces = text.BertTokenizer(table_of(), lower_case=True), sentencepiece_tokenizer()
    both = lambda texts: parts_of([bert.tokenize(texts), pieces.tokenize_with_offsets(texts)])
    texts = tf.constant(sample_texts.generated(50))
    function = hr.function(both)
    for got in function(texts), function.to_model(texts)(texts=texts.numpy()):
        for key, want in both(texts).items():
            assert_same(got[key], want.numpy())


@pytest.fixture
def fallback_allowed(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")


def test_tokenisers_beside_a_mutable_table_under_hr_function(fallback_allowed):
    bert, pieces = text.BertTokenizer(table_of()), sentencepiece_tokenizer()
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    every = lambda texts: parts_of([bert.tokenize(texts), pieces.tokenize(texts), table[texts]])
    texts = tf.constant(["The values", "of a name"])
    with pytest.warns(hr.FallbackWarning):
        got = hr.function(every)(texts)
    for key, want in every(texts).items():
        assert_same(got[key], want.numpy())


def test_other_ops_run_in_tensorflow_beside_tables(tmp_path, fallback_allowed):
    wordpiece = text.WordpieceTokenizer(table_of())

    def others(texts):
        words = text.UnicodeScriptTokenizer().tokenize(texts)
        return (
            wordpiece.tokenize(words),
            text.ngrams(words, 2, reduction_type=text.Reduction.STRING_JOIN),
            text.StateBasedSentenceBreaker().break_sentences(texts),
            text.ByteSplitter().split(texts),
        )

    with pytest.warns(hr.FallbackWarning, match="UnicodeScriptTokenizeWithOffsets"):
        check(tmp_path, wordpiece, others, sample_texts.english()[:50], fallback=True)
    with pytest.raises(hr.Error, match="does not support.*UnicodeScriptTokenizeWithOffsets"):
        hr.load(tmp_path)
    script = (
        "import sys, headrace; headrace.load(sys.argv[1], fallback=True)(texts=['Not imported.'])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_bad_ids_patterns_and_models_are_refused(tmp_path):
    ids = tf.TensorSpec([None], tf.int32, "ids")
    pieces, fast = sentencepiece_tokenizer(), fast_wordpiece(support_detokenization=True)
    flat = text.FastSentencepieceTokenizer(sentencepiece_model())
    for function in pieces.detokenize, pieces.id_to_string, fast.detokenize, flat.detokenize:
        saved(tmp_path, [pieces, fast], function, ids)
        for bad in -1, 10**6:
            with pytest.raises(hr.Error, match=f"id {bad} is outside the vocabulary"):
                hr.load(tmp_path)(ids=np.int32([5, bad]))
    saved(tmp_path, [], lambda texts: text.regex_split(texts, "x*"))
    with pytest.raises(hr.Error, match="matches an empty text"):
        hr.load(tmp_path)(texts=["abc"])
    saved(tmp_path, [], lambda texts: text.SentencepieceTokenizer(b"\x0a\x7fcut").tokenize(texts))
    with pytest.raises(hr.Error, match="SentencePiece model is damaged"):
        hr.load(tmp_path)(texts=["abc"])


def test_a_damaged_fast_model_gives_tokens_or_an_error(tmp_path):
    def tokenize(texts, normalizer, wordpiece):
        return text.FastBertTokenizer(
            fast_bert_normalizer_model_buffer=normalizer, fast_wordpiece_model_buffer=wordpiece
        ).tokenize(texts)

    specs = [tf.TensorSpec([None], tf.uint8, name) for name in ("normalizer", "wordpiece")]
    saved(tmp_path, [], tokenize, TEXTS, *specs)
    model, texts = hr.load(tmp_path), sample_texts.generated(100)
    whole = {"normalizer": text.FastBertNormalizer(True), "wordpiece": fast_wordpiece()}
    whole = {name: each._model.numpy() for name, each in whole.items()}
    draw, refusals = np.random.default_rng(0), 0
    for trial in range(200):
        name = list(whole)[trial % 2]
        damaged = whole[name][: draw.integers(2 * whole[name].size)].copy()
        places = draw.integers(
            min(damaged.size, draw.choice([100, 10**9])), size=draw.choice([2, 2000])
        )
        damaged[places] = draw.integers(256, size=places.size)
        try:
            model.run({"texts": texts, **whole, name: damaged})
        except hr.Error as error:
            assert "model is damaged" in str(error)
            refusals += 1
    assert 0 < refusals < 200


def test_libraries_share_no_symbols_with_tensorflow(tmp_path):
    bert, pieces = text.BertTokenizer(table_of(), lower_case=True), sentencepiece_tokenizer()
    saved(tmp_path / "model", [bert, pieces], lambda x: [bert.tokenize(x), pieces.tokenize(x)])
    script = """if True:
        import sys, headrace, tensorflow as tf, tensorflow_text
        headrace.load(sys.argv[1])(texts=["É a"])
        tf.saved_model.load(sys.argv[1]).signatures["serving_default"](tf.constant(["É a"]))"""
    settings = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings")}
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model"], env=os.environ | settings, check=True
    )
    log = "".join(path.read_text() for path in tmp_path.glob("bindings.*"))
    bindings = re.findall(r"binding file (\S+) .* to (\S+) .*symbol `(\w+)'", log)
    is_ours = re.compile(r"/(libre2|libsentencepiece|libicu|headrace_)[^/]*$").search
    assert any(is_ours(source) and "protobuf" in name for source, _, name in bindings)
    crossings = [
        name
        for *ends, name in bindings
        if any(map(is_ours, ends))
        and any("/tensorflow" in end for end in ends)
        # TensorFlow also exports templates of the standard library, whose copies are all alike.
        and re.search("re2|protobuf|absl|sentencepiece|icu|^u[a-z0-9]*_", name)
    ]
    assert crossings == []


def test_the_manuals_example_is_served_without_python(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs/text.md"
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(re.search("```python\n(.*?)```", page.read_text(), re.S)[1])
    assert runpy.run_path("example.py")["ids"].tolist() == [[1, 2, 3, 4], [2, -1, -1, -1]]
    with Server("tokens") as server:
        reply = server.json("/v1/models/tokens:predict", {"instances": ["Héllo worlds!"]})
        assert reply == {"predictions": [[1, 2, 3, 4]]}


def test_bert_and_sentencepiece_are_served(tmp_path):
    bert, pieces = text.BertTokenizer(table_of(), lower_case=True), sentencepiece_tokenizer()
    both = lambda x: [bert.tokenize(x).merge_dims(1, 2).to_tensor(), pieces.tokenize(x).to_tensor()]
    signature = saved(tmp_path / "both", [bert, pieces], both)
    texts = sample_texts.english()[:8]
    with Server(tmp_path / "both") as server:
        reply = server.json("/v1/models/both:predict", {"inputs": texts})
        assert "python" not in Path(f"/proc/{server.process.pid}/maps").read_text().replace(
            "lib/python", ""
        )
    want = signature(tf.constant(texts))
    assert reply["outputs"] == {key: value.numpy().tolist() for key, value in want.items()}
