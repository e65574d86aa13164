"""Document loaders, text splitters, embeddings, vector stores and retrievers."""
