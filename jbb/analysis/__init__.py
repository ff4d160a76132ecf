"""Labelled results: tables, verdicts and notes."""
