"""Closed forms, and NUTS as the generic sampler."""
