"""`fb.load`: from a name to a `Table`."""

from fbhelpers.data import adult
from fbhelpers.data.table import Table
from fbhelpers.errors import one_of


def load(source: str = "adult") -> Table:
    """Load a named dataset."""
    return adult.load_adult(one_of("dataset", source, adult.INPUTS))
