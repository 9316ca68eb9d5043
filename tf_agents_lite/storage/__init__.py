"""Run directories and checkpoints. Nothing here imports TensorFlow."""
