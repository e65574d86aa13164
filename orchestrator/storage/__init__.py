"""The database of sessions, turns and unfinished runs, shared by every kind of flow."""
