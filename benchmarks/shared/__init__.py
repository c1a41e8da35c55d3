"""What several benchmarks use: input data, timing, and writing into the evidence pages."""
