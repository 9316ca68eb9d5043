"""Runs a policy in training environments, locally or on Ray."""
