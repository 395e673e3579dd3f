"""What is generated, and by which engines. Needs no TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

from catalogue import CACHE

NEW_TOKENS = 64
ENGINES = [
    "tensorflow-xla",
    "headrace",
    "headrace-int8-weights",
    "headrace-int4-weights",
    "ctranslate2-int8",
]
# These compute in float32, and must give TensorFlow's tokens. The others may drift from them.
EXACT_ENGINES = {"tensorflow-xla", "headrace"}


@dataclass(frozen=True)
class Task:
    model: str
    has_encoder: bool
    # Long enough that no engine ends its answer before NEW_TOKENS, so that all do the same work.
    prompt: str


TASKS = {
    "distilgpt2": Task(
        "distilbert/distilgpt2",
        has_encoder=False,
        prompt="The mill stood at the end of the valley, where the river ran fast enough to turn "
        "its wheel all through the summer. Every morning the miller",
    ),
    "t5-small": Task(
        "google-t5/t5-small",
        has_encoder=True,
        prompt="translate English to French: The mill stood at the end of the valley, where the "
        "river ran fast enough to turn its wheel all through the summer. Every morning the farmers "
        "brought their grain, and every evening they carried the flour back to their villages in "
        "the hills.",
    ),
}


def folder_of(task: str) -> Path:
    """It holds `saved_model`, `ctranslate2`, and `tokens.npz` with the prompt and the answer."""
    return CACHE / f"generate_{task}"
