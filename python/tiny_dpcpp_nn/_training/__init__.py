"""Losses and optimizers from a config."""
