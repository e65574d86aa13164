"""The state of a running flow: the run, its contexts, its journal and its environment."""
