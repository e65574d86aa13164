"""Model calls, the tool loop, memory policies and structured output."""
