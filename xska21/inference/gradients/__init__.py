"""L-BFGS and NUTS, for any likelihood that JAX can differentiate."""
