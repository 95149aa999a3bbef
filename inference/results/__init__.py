"""Fits: their queries, diagnostics and files."""
