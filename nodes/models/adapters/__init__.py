"""LangChain chat model subclasses, which are imported only when a model is built."""
