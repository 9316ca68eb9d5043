"""Importing TensorFlow, and compiling and running traced functions."""
