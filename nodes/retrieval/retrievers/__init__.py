"""Retriever nodes, including rerankers and query rewriters."""
