"""Guesses what a request will write next, and says what a guess is worth. No vLLM."""
