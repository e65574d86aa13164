"""CPython compiled to WebAssembly: `build` compiles it once, `host` starts it, and `program` runs inside it."""
