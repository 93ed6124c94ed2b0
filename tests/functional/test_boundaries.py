"""Choosing a boundary."""
