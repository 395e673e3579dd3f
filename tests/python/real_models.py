"""Exports well-known models, with TensorFlow's outputs on a few inputs.

    python real_models.py FOLDER NAME...

writes FOLDER/NAME/model (a SavedModel) and FOLDER/NAME/case-N.npz, whose keys are `in:NAME` and
`out:NAME`. An export is slow, so a folder that exists is kept.
"""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from pretrained import readable_safetensors

# The exit status that says that pretrained weights could not be fetched.
NO_DOWNLOAD = 75

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Rain.",
    "She sold the orchard in March, and by autumn the new owners had pulled out every tree.",
    "Is the café on Straße 12 still open after 9 p.m.?",
    "A compiler translates a program from one language into another, usually so that it can run, "
    "and a good one tells you plainly where and why it could not.",
]
# The last two are padded.
BATCHES = [SENTENCES[:1], SENTENCES[4:], SENTENCES[1:4], SENTENCES]

# The smallest member of each family of keras.applications.
APPLICATIONS = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV2",
    "MobileNetV3Small",
    "NASNetMobile",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
    "Xception",
]


def fetch(loader, name, **options):
    try:
        return loader.from_pretrained(name, **options)
    except OSError as error:
        print(f"{name} is unavailable: {error}", file=sys.stderr)
        sys.exit(NO_DOWNLOAD)


def tokenized(name, keys):
    import transformers

    tokenizer = fetch(transformers.AutoTokenizer, name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batches = [tokenizer(batch, padding=True, return_tensors="np") for batch in BATCHES]
    return [{key: batch[key].astype("int32") for key in keys} for batch in batches]


def load_transformer(class_name, name):
    import transformers

    with readable_safetensors():
        return fetch(getattr(transformers, class_name), name, use_safetensors=True)


def save_serving(model, feeds, path, dynamic_axes):
    """Saves the forward pass alone, which takes a fraction of the time of `save_pretrained`."""
    import tensorflow as tf

    def spec(key, x):
        return tf.TensorSpec([None] * dynamic_axes + list(x.shape[dynamic_axes:]), x.dtype, key)

    @tf.function(input_signature=[{key: spec(key, x) for key, x in feeds[0].items()}])
    def serve(inputs):
        outputs = model(inputs, training=False)
        return {key: value for key, value in outputs.items() if tf.is_tensor(value)}

    module = tf.Module()
    module.weights = list(model.weights)
    tf.saved_model.save(module, str(path), signatures=serve)
    return [(feed, serve(feed)) for feed in feeds]


def bert(path):
    name = "google-bert/bert-base-uncased"
    model = load_transformer("TFBertModel", name)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        model.save_pretrained(folder, saved_model=True)
        shutil.move(Path(folder, "saved_model", "1"), path)
    feeds = tokenized(name, ["input_ids", "attention_mask", "token_type_ids"])
    return [(feed, model(feed, training=False)) for feed in feeds]


def text_transformer(class_name, name, path):
    feeds = tokenized(name, ["input_ids", "attention_mask"])
    model = load_transformer(class_name, name)
    if model.config.is_encoder_decoder:
        for feed in feeds:
            feed["decoder_input_ids"] = np.pad(feed["input_ids"][:, :6], [(0, 0), (1, 0)])
    return save_serving(model, feeds, path, dynamic_axes=2)


def vit(path):
    model = load_transformer("TFViTForImageClassification", "google/vit-base-patch16-224")
    images = pictures(3, 224).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
    feeds = [{"pixel_values": images[:1]}, {"pixel_values": images[1:]}]
    return save_serving(model, feeds, path, dynamic_axes=1)


def pictures(count, size):
    """Noisy plane waves in [0, 255], which unlike white noise still differ after pooling."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:size, :size][..., None]
    fy, fx, phase = rng.normal(0, 0.15, (3, count, 1, 1, 3))
    waves = np.sin(fy * y + fx * x + 20 * phase) * rng.uniform(0.2, 1, (count, 1, 1, 3))
    return (127.5 + 100 * waves + rng.uniform(-27, 27, waves.shape)).astype("float32")


def application(name, path):
    """Random weights, set so that every layer has a say in the logits."""
    import keras

    keras.utils.set_random_seed(0)
    size = 96 if name in ("InceptionResNetV2", "InceptionV3", "Xception") else 64
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(size, size, 3), classes=10, classifier_activation=None
    )
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(rng.normal(0.5, 0.2, layer.beta.shape))
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(rng.uniform(0.2, 0.6, layer.gamma.shape))
    images = pictures(8, size)
    model(images, training=True)
    archive = keras.export.ExportArchive()
    archive.track(model)
    serve = archive.add_endpoint(
        "serve",
        lambda images: {"logits": model(images, training=False)},
        [keras.InputSpec(shape=(None, size, size, 3), dtype="float32", name="images")],
    )
    archive.write_out(str(path), verbose=False)
    return [({"images": batch}, serve(batch)) for batch in (images[:1], images[1:4])]


def exported(model, path, feeds):
    import tensorflow as tf

    model.export(str(path), verbose=False)
    loaded = tf.saved_model.load(str(path))
    serve = loaded.signatures["serving_default"]
    return [(feed, serve(**{key: tf.constant(x) for key, x in feed.items()})) for feed in feeds]


def text_vectorization(path):
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    text = keras.Input((1,), dtype="string", name="text")
    vectorizers = [
        layers.TextVectorization(),
        layers.TextVectorization(output_sequence_length=24, split="character"),
        layers.TextVectorization(output_mode="tf_idf", ngrams=2),
        layers.TextVectorization(output_mode="multi_hot", max_tokens=20),
        layers.TextVectorization(output_mode="count", ngrams=(1, 3), standardize="lower"),
    ]
    features = []
    for vectorizer in vectorizers:
        vectorizer.adapt(tf.constant(SENTENCES))
        x = vectorizer(text)
        if len(features) < 2:
            x = layers.Embedding(vectorizer.vocabulary_size(), 16, mask_zero=True)(x)
            x = layers.GlobalAveragePooling1D()(x)
        features.append(layers.Dense(8, activation="tanh")(layers.Flatten()(x)))
    model = keras.Model(text, layers.Dense(3)(layers.Concatenate()(features)))
    batches = [*BATCHES, ["Words it has NEVER seen!", "the\tfox  ,  the dog"]]
    return exported(model, path, [{"text": column(batch)} for batch in batches])


def column(strings):
    return np.array([[text.encode()] for text in strings])


def feature_space(path):
    import keras
    import tensorflow as tf

    def records(count, seed):
        rng = np.random.default_rng(seed)
        towns = ["Oslo", "Lima", "São Paulo", "Pune", f"Town {seed}"]
        return {
            "age": rng.uniform(18, 90, (count, 1)).astype("float32"),
            "income": rng.lognormal(10, 1, (count, 1)).astype("float32"),
            "share": rng.uniform(0, 100, (count, 1)).astype("float32"),
            "rooms": rng.integers(1, 6 + seed, (count, 1)).astype("int32"),
            "account": rng.integers(0, 10**6, (count, 1)).astype("int32"),
            "town": column(rng.choice(towns, count)),
            "job": column(f"job {i}" for i in rng.integers(0, 50, count)),
        }

    keras.utils.set_random_seed(0)
    kinds = keras.utils.FeatureSpace
    space = kinds(
        features={
            "age": kinds.float_discretized(num_bins=6),
            "income": kinds.float_normalized(),
            "share": kinds.float_rescaled(scale=0.01),
            "rooms": kinds.integer_categorical(),
            "account": kinds.integer_hashed(num_bins=11),
            "town": kinds.string_categorical(),
            "job": kinds.string_hashed(num_bins=16),
        },
        crosses=[kinds.cross(("age", "town"), 32), kinds.cross(("rooms", "job"), 16)],
    )
    space.adapt(tf.data.Dataset.from_tensor_slices(records(64, 0)).batch(32))
    hidden = keras.layers.Dense(16, activation="tanh")(space.get_encoded_features())
    model = keras.Model(space.get_inputs(), keras.layers.Dense(2)(hidden))
    return exported(model, path, [records(count, count) for count in (1, 7, 300)])


EXPORTERS = {
    "bert": bert,
    "distilbert": partial(
        text_transformer, "TFDistilBertModel", "distilbert/distilbert-base-uncased"
    ),
    "gpt2": partial(text_transformer, "TFGPT2LMHeadModel", "openai-community/gpt2"),
    "t5": partial(text_transformer, "TFT5ForConditionalGeneration", "google-t5/t5-small"),
    "vit": vit,
    "text_vectorization": text_vectorization,
    "feature_space": feature_space,
    **{name: partial(application, name) for name in APPLICATIONS},
}


def export(root, name):
    if (root / name).exists():
        return
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        folder = Path(scratch, name)
        folder.mkdir()
        for number, (inputs, outputs) in enumerate(EXPORTERS[name](folder / "model")):
            arrays = {f"in:{key}": value for key, value in inputs.items()}
            arrays |= {f"out:{key}": value.numpy() for key, value in outputs.items()}
            np.savez(folder / f"case-{number}.npz", **arrays)
        folder.rename(root / name)


if __name__ == "__main__":
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    for wanted in sys.argv[2:]:
        export(Path(sys.argv[1]), wanted)
