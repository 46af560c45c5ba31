"""What computes on one block: `portable` on any array API library, `cpu` on NumPy with SIMD."""
