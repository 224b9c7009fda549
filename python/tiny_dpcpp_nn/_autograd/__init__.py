"""Makes executors differentiable, and visible to tracing, vmap and torch.compile."""
