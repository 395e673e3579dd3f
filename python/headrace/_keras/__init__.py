"""Runs the steps of Keras 3 and tf-keras models on headrace, and loads their files."""
