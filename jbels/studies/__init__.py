"""Many runs over one stream: sweeps, gradient tuning and comparisons."""
