"""The ray operations in plain torch. Each function takes what its kernel takes."""
