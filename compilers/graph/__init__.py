"""A flow's `GraphSpec` on LangGraph: as the graph that users compile, and without its state keys for `Flow.run`."""
