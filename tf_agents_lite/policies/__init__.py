"""The Keras policy, and the interface that it shares with loaded and served policies."""
