"""Structural tags: free text around parts that follow a schema, a regex or a grammar."""
