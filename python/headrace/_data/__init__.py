"""Runs tf.data pipelines on headrace. docs/datasets.md says how the parts fit together."""
