"""Flows as AG-UI agents. Only `routes` is imported at start-up, because the `ag_ui` package is slow to import."""
