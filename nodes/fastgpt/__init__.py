"""FastGPT's node types and the rules that resolve their input values."""
