"""Placeholders, prompt templates, quoting, comparisons and Zod schemas in node inputs."""
