"""Runs TensorFlow's traces on headrace. Its modules import TensorFlow."""
