"""Networks that no fused kernel takes, on torch's matrix products.

Left to autograd, the gradients of a float16 network would be float16 too, and small ones would
vanish. These passes also make fewer launches than autograd does.
"""

from .executor import MatmulExecutor

__all__ = ["MatmulExecutor"]
