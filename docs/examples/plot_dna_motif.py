"""
Finding a DNA motif
===================

Half of these random sequences carry the motif TGACTCA somewhere, with an error in one
letter of ten. A kernel that slides along the sequence, and reports its best match,
learns the motif from the labels alone.
"""

# %%
# Four channels for the four letters
# ----------------------------------
import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNClassifier
from sknocnn.plot import KernelDisplay

LETTERS = list("ACGT")
rng = np.random.default_rng(0)
codes, has_motif = rng.integers(4, size=(3000, 40)), rng.random(3000) < 0.5
motif = np.array([LETTERS.index(letter) for letter in "TGACTCA"])
for row in np.flatnonzero(has_motif):
    start, is_copied = rng.integers(34), rng.random(7) > 0.1
    np.copyto(codes[row, start : start + 7], motif, where=is_copied)
X = np.eye(4)[codes]

# %%
# One kernel, a little wider than the motif
# -----------------------------------------
# With `stride=1` it is applied at every offset, and `pooling="max"` keeps its largest
# output. Letters shown in red increase that output. The standard errors are large
# because the output weight can compensate for the scale of the kernel.
model = NonOverlappingCNNClassifier(
    1, 9, stride=1, pooling="max", linear=False, random_state=0
).fit(X[:2000], has_motif[:2000])
print(f"accuracy on new sequences: {model.score(X[2000:], has_motif[2000:]):.2f}")

weights = model.coef_[0].reshape(9, 4)
print("best letter at each step:", "".join(np.take(LETTERS, weights.argmax(axis=1))))
KernelDisplay.from_estimator(model, entry_names=LETTERS)
plt.show()
