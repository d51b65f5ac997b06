"""Draft a schema from a table's rows. All that is guessed about columns is guessed here."""
