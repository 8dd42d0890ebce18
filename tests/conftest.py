import os

import matplotlib

# scikit-learn dispatches to other array libraries only with this set.
os.environ["SCIPY_ARRAY_API"] = "1"

matplotlib.use("Agg")
