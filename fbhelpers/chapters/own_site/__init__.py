"""A site's own report of a study across real sites."""
