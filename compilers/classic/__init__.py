"""Compilers for Flowise's classic canvas: chatflows, teams, sequential flows and upserts."""
