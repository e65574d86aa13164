"""Memory, moderation, prompt and output parser nodes, which several Flowise canvases share."""
