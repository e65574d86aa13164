"""The description of every node type and input, and the JSON Schema of the YAML format that is built from it."""
