"""What a fit's curvature implies: held-out loss, standard errors, the Hessian."""
