"""The kernels of `rays`, as functions of tensors."""
