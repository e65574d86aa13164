"""The data model that all compilers share: the canvas, the compiled flow and its graph."""
