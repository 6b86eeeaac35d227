"""Many runs over one stream: sweeps, BELS's search, gradient tuning and comparisons."""
