"""These soak tests detect data loss and leaks between sessions. Each returns its metrics and whether it passed."""
