"""Draws random tf.data pipelines, and compares their elements on headrace with TensorFlow's."""
