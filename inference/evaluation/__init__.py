"""Comparing and checking engines, and choosing among models."""
