"""Distributions, returns, losses and the optimizer."""
