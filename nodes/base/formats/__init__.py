"""Readers of file formats. They apply no limits: `text_extraction` does, and runs most of them in a worker."""
