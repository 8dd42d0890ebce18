"""The network, its terms and losses, and the coordinates that it is fitted in."""
