"""Migration of a Flowise installation.

`source` reads the installation, `plan` translates it, and `output_directory` and `history` write the result.
"""
