"""The tensor method: moments, their decomposition, and then signs and weights."""
