"""TensorFlow 1's `Session.run`, on headrace."""
