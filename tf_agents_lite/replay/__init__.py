"""Replay storage and sampling."""
