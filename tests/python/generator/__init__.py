"""Seeded random TensorFlow programs, on which headrace must equal tf.function exactly.

Programs compute with small whole numbers, so the order of a sum does not matter and any difference
is a fault. `python -m generator --help`, run in tests/python, lists the options.
"""
