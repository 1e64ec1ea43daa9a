"""Messages and tools to a prompt and a constraint, and reasoning and calls back out."""
