"""The risk of the plain network over Gaussian rows, by quadrature."""
