"""The chains, agents and function nodes of Flowise chatflows."""
