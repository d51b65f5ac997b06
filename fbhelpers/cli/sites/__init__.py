"""The commands for a study across real sites. Only `site`, `coordinate` and `rehearse` need Flower."""
