"""The coordinator's report of a study across real sites."""
