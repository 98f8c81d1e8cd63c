"""The multi-frequency angular power spectrum, C_ℓ(Δν), and the route from it to P(k⊥, k∥)."""
