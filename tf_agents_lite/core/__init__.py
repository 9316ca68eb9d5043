"""Errors, spaces, files and processes. Nothing here imports TensorFlow."""
