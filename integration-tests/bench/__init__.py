"""Benchmarks. Each runs flowseer and a peer in one go, and compares their outputs before any time counts."""
