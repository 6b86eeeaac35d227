"""A regular package, since any installed one of this name would hide a namespace package."""
