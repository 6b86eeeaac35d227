"""What the River, scikit-learn and CapyMOA adapters share."""
