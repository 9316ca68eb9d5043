"""Demonstrations and their file formats."""
