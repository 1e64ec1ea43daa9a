"""What runs inside vLLM's own processes: grammar routing, jump-forward and drafts."""
