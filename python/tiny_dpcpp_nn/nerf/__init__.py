"""An Instant-NGP style radiance field, built on the public modules."""
