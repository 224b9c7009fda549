"""Every model in plain torch operations: any device, any dtype, derivatives of any order."""
