"""The runtime that node types are written against, which imports no node type, compiler or database."""
