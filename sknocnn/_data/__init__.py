"""Patch layout and access to rows, wherever they are stored."""
