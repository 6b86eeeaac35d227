"""A model that scores events as they happen, and takes their labels later by id."""
