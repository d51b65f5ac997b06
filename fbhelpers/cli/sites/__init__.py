"""The commands for a study across real sites. They need Flower only to send messages without --exchange."""
