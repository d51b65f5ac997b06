"""Style, plots, tables and the sentences that state results."""
