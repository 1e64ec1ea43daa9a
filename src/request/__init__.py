"""What a user sent, in any spelling, to typed values."""
