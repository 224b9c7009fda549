"""`nerfacc.losses`, where the distortion loss has a shorter name."""

from .compositing import loss_distortion as distortion

__all__ = ["distortion"]
