"""
Kernels on the tiles of a photograph
====================================

Crops of a photograph are scored by a hidden rule: the strength of their horizontal,
vertical and diagonal edges, added over 4 × 4 tiles, plus 10% noise. Pixels are far
from Gaussian and strongly correlated, yet the fit recovers both the number of filters
and their weights.

Data: `china.jpg` from scikit-learn, by danielbuechele on Flickr, CC BY 2.0.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.plot import ContributionDisplay, KernelDisplay

photograph = load_sample_image("china.jpg").mean(axis=2) / 255
crops = extract_patches_2d(photograph, (16, 16), max_patches=4000, random_state=0)
tiles = crops.reshape(-1, 4, 4, 4, 4).swapaxes(2, 3).reshape(-1, 16, 16)

down, across = np.mgrid[-1.5:2, -1.5:2]
filters = np.sign([down, across, down - across]).reshape(3, 16)
y = np.maximum(tiles @ filters.T, 0).sum(axis=(1, 2))
y += np.random.default_rng(0).normal(0, 0.1 * y.std(), len(y))

model = NonOverlappingCNNRegressor("auto", (4, 4), "relu", random_state=0).fit(crops, y)
print(f"{model.n_kernels_} kernels, {model.architecture_} architecture")
KernelDisplay.from_estimator(model, true_coef=filters)

# %%
# A prediction splits exactly among the tiles, each measured from its training mean.
crop = np.argsort(y)[-400]
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
left.imshow(crops[crop], cmap="gray")
left.set(title="a crop", xticks=[], yticks=[])
ContributionDisplay.from_estimator(model, crops, sample=crop, ax=right)
plt.show()
