"""Starting points: the tensor method and random kernels."""
