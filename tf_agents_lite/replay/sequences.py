"""Splits row indices into sequences, and sequences into minibatches of one fixed shape."""

import numpy as np

PADDING = -1


def split_sequences(row_indices: np.ndarray, length: int) -> np.ndarray:
    """Splits `row_indices` [environments, time] into [sequences, length], padding each environment's last."""
    padded = np.pad(row_indices, [(0, 0), (0, -row_indices.shape[1] % length)], constant_values=PADDING)
    return padded.reshape(-1, length)


def make_minibatches(sequences: np.ndarray, sequences_per_batch: int) -> np.ndarray:
    """Distributes [sequences, length] round-robin into [minibatches, rows], which spreads the padding evenly."""
    batch_count, length = -(-len(sequences) // sequences_per_batch), sequences.shape[1]
    padding = [(0, batch_count * sequences_per_batch - len(sequences)), (0, 0)]
    padded = np.pad(sequences, padding, constant_values=PADDING).reshape(sequences_per_batch, batch_count, length)
    return padded.swapaxes(0, 1).reshape(batch_count, sequences_per_batch * length)
