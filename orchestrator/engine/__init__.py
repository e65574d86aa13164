"""Loading and checking flows, and running their turns, upserts and session deletions."""
