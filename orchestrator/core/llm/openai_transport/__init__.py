"""The hot path of model calls: the OpenAI protocol over aiohttp, behind LangChain's model classes.

Most modules of this package import LangChain, so node types import them inside functions.
"""
