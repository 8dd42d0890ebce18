"""Objectives, penalties, and the solvers that minimise their sum."""
