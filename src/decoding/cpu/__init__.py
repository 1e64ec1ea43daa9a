"""Less arithmetic for the same tokens, on a CPU, where arithmetic is what a step's time goes to."""
