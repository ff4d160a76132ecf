"""Counts, and their layouts for a likelihood."""
