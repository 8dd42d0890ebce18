"""
Plant kernels and recover them
==============================

Generate y from Gaussian rows with a known network, and recover that network's kernels.
"""

# %%
# Without noise, the tensor initialisation is already close to the true kernels, and a
# few optimiser steps reach machine precision.
import matplotlib.pyplot as plt

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error
from sknocnn.plot import ConvergenceDisplay, HessianSpectrumDisplay, KernelDisplay

shape = {"n_kernels": 3, "kernel_size": 8, "activation": "relu"}
X, y, coef = make_planted_cnn(1000, n_patches=4, random_state=0, **shape)
model = NonOverlappingCNNRegressor(random_state=0, **shape).fit(X, y)

print(f"error of the tensor start: {recovery_error(coef, model.init_coef_):.2f}")
print(f"error after descent:       {recovery_error(coef, model.coef_):.0e}")

# %%
# Every eigenvalue of the Hessian is well above zero, so no nearby kernels fit as well.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
ConvergenceDisplay.from_estimator(model, ax=left)
HessianSpectrumDisplay.from_estimator(model, ax=right)

# %%
# With 30% noise and only 400 rows, the intervals say how well each entry is known.
# About one in twenty should miss the true value.
X, y, coef = make_planted_cnn(400, n_patches=4, noise=0.3, random_state=0, **shape)
KernelDisplay.from_estimator(model.fit(X, y), true_coef=coef)
plt.show()

# sphinx_gallery_thumbnail_number = 2
