"""Solvers. Each sees an objective, never a network, and returns a `Descent`."""
