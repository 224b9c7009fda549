"""From a config to a frozen spec, and from the spec to the layout of the parameters."""
