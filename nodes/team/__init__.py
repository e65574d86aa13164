"""The supervisor and worker nodes of Flowise multi-agent teams."""
