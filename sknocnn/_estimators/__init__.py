"""scikit-learn's contract: parameters, input, fitted attributes and storage."""
