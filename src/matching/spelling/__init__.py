"""The model spells JSON its own way. This follows it, and finds the plain spelling."""
