"""`jbels serve`: a live model over HTTP, with its journal."""
