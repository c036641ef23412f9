"""What only the papers' experiments use."""
