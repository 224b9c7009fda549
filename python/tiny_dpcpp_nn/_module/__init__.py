"""What the public modules are made of: their life, their plans and their conversions."""
