"""The code of the JavaScript worker process.

The worker imports this directory as a top-level package, so that it starts without importing the rest of the project.
Imports here must therefore be relative and stay within the directory.
"""
