"""Reading, changing, building and saving flows from Python."""
