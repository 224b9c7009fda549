"""The workloads that the speed figures are stated on, and how they are timed."""
