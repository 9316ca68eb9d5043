"""Evaluation, videos and recording."""
