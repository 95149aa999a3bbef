"""Variational engines with closed-form updates."""
