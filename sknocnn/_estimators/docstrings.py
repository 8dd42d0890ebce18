"""The parts of their docstrings that the estimators share."""

PARAMETERS = """\
    n_kernels : int or "auto", default=12
        The number of kernels. It may exceed the patch size. "auto" takes the fewest
        that the data support, up to 32. 0 gives the linear model alone.
    kernel_size : int, (int, int), "auto" or None, default=None
        The columns in a patch of a table, the steps in a patch of a sequence or bag, or
        the height and width of a tile. None is a whole row or image, or one step.
        "auto" chooses it by held-out loss, and the stride too unless that is given.
    activation : str or Activation, default="tanh"
        "tanh", "relu", "leaky_relu" (slope 0.01), "squared_relu", "sigmoid", "erf",
        "softplus", "quadratic", or your own :class:`Activation`.
    architecture : {"auto", "plain", "weighted", "positional"}, default="auto"
        "plain" is the paper's model, and learns only the kernels. "weighted" adds an
        intercept, and a bias and an output weight for each kernel. "positional" has an
        output weight for each patch and kernel, shrunk toward the kernel's mean.
        "auto" takes the simplest that held-out loss supports, or no kernels at all.
    linear : bool or "auto", default="auto"
        Whether to add a term that is linear in the row. "auto" keeps it if held-out
        loss supports it. False also rules out `gap_coef_`.
    pooling : {"auto", "sum", "mean", "max"} or tuple of them, default="auto"
        How each kernel is pooled over a row's patches. Where all rows are equally long,
        a mean is a sum. "auto" keeps those that held-out loss supports.
    stride : int, (int, int) or None, default=None
        The step between patches, in the units of `kernel_size`. None is `kernel_size`,
        so that patches do not overlap. If they do, the last one ends at the last step.
    alpha : float or "auto", default="auto"
        The ridge strength, beside the weighted sum of the deviances, for whitened
        patches and standardised columns and target. 0 is the paper's loss. "auto"
        follows the noise, gives the linear term a strength of its own, and vanishes on
        noiseless data.
    init : {"tensor", "random"} or array-like shaped like `coef_`, default="tensor"
        The first kernels.
    solver : {"preconditioned", "gd"}, default="preconditioned"
        "preconditioned" scales the gradient by a Gauss-Newton matrix, and restarts
        from bad minima. "gd" is the paper's descent, with a fixed step and no restart.
    learning_rate : float or "auto", default="auto"
        The step of "gd". "auto" is half the inverse of the largest curvature at the
        start.
    resample : bool, default=False
        Whether "gd" takes a fresh block of rows for each step.
    input_shape : tuple of int or None, default=None
        (height, width) or (height, width, channels), if each row is an image
        flattened in C order. Tiles, and the entries in a tile, run in C order too.
    n_covariates : int, default=0
        How many of the last columns, or channels, are appended to every patch.
    n_controls : int, default=0
        How many of the last columns, or channels, after any covariates, enter the
        linear term only, and always: a trend, a season, a region.
    padding : bool, default=False
        Whether to fill incomplete patches with zeros, rather than raise an error.
    max_iter : int, default=5000
        The most steps of descent.
    tol : float, default=1e-3
        Descent stops when less than this share of the loss is left to gain. Past ten
        rows a parameter the share shrinks in proportion, so that the default ends
        within about a tenth of a standard error of the minimum. A noiseless fit
        goes on to machine precision.
    compute_hessian : bool, default=True
        Whether to compute `hessian_min_eig_`. Leaving it out can save a pass over all
        rows, and uncertainties on large data may then rest on a subsample's curvature.
    warm_start : bool, default=False
        Whether `fit` starts from the previous fit, where their shapes agree.
    verbose : int, default=0
        1 draws a progress bar on standard error, with the stage and the loss. 2 also
        prints `n_effective_` and `search_results_`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the subsample and the restarts. Pass an int for repeatable results.
"""

ATTRIBUTES = """\
    coef_ : ndarray of shape (n_kernels, patch_size)
        The kernels, in falling order of the variance of their share of the
        prediction. Weights on covariates follow the patch's own.
    coef_std_ : ndarray of shape (n_kernels, patch_size)
        The standard errors of `coef_`; infinite where the data leave it free. For a
        one-hot variable, they are those of each level less the mean of its levels.
    kernel_bias_ : ndarray of shape (n_kernels,)
        The bias of each kernel.
    output_weights_ : ndarray of shape (n_patches, n_kernels)
        With a homogeneous activation, such as relu, each column has a root mean
        square of 1. With an odd one, such as tanh, its mean is positive, unless a peak
        term tells the two signs apart.
    max_weights_ : ndarray of shape (n_kernels,)
        The weight of each kernel's largest value over a row's patches.
    linear_coef_ : ndarray of shape (n_features,)
        The slope of each column, controls included; for bags, of each channel's mean.
    gap_coef_ : ndarray of shape (n_features,)
        What a missing value in each column adds to the raw prediction; zero unless
        held-out loss supports it.
    intercept_ : float
        The constant term.
    mean_weights_ : ndarray of shape (n_kernels,)
        For bags only: the weight of each kernel's mean. `output_weights_` then has one
        row, the weight of its sum.
    total_coef_ : ndarray of shape (n_features,)
        For bags only: the slope of each channel's total over the steps.
    length_coef_ : float
        For bags only: the slope of the number of steps.
    feature_importances_ : ndarray of shape (n_features,)
        How much the prediction depends on each column; they sum to 1.
    hessian_min_eig_ : float
        The smallest eigenvalue of the exact Hessian of half the mean deviance with
        respect to `coef_`: on all training rows, in your units, without the penalty.
        For a noisy fit of many rows it is within about 1%, unless `tol` is lowered.
        NaN with `compute_hessian=False`, no kernels, or the quantile loss.
    init_coef_ : ndarray of shape (n_kernels, patch_size)
        The kernels that the initialisation gave, before any descent.
    coef_path_ : ndarray of shape (n_steps + 1, n_kernels, patch_size)
        With `solver="gd"` only: the kernels at each step, from `init_coef_` to `coef_`.
    architecture_ : str
        The architecture that was fitted; "linear" if the kernels added nothing. They
        and their weights are then zero.
    linear_ : bool
        Whether the linear term reads more than the controls.
    pooling_ : tuple of str
        The poolings in use.
    kernel_size_, stride_ : int or (int, int)
        The window in use.
    n_kernels_ : int
        The number of kernels.
    alpha_ : float
        The ridge strength on the kernels at the end of the fit; without them, on the
        linear term.
    n_effective_ : float
        How many independent rows of equal weight the training rows were worth. Copies,
        neighbours that share their noise and uneven weights all lower it.
    search_results_ : dict of columns
        One entry for each model that was compared, ready for a DataFrame: its `terms`,
        `n_kernels`, `kernel_size` and `stride`; its `held_out_loss`, which is half the
        mean deviance on new rows, with a `standard_error`; and whether it was `chosen`.
    loss_curve_ : list of float
        Half the mean deviance after each step of the descent that won. Early
        entries are on a subsample; the last is on all rows.
    n_iter_ : int
        The length of `loss_curve_`.
    converged_ : bool
        Whether the last descent reached a minimum. If not, the fit has warned, or a
        callback has stopped it.
    n_features_in_ : int
        The number of cells in a row of X; for bags, the number of channels.
    feature_names_in_ : ndarray of str
        The column names, if X had string names.
"""
