"""The `fbhelpers` command as a rehearsal starts it for each site."""

from fbhelpers.cli import app
from fbhelpers.sites.children import end_with_parent

if __name__ == "__main__":
    end_with_parent()
    app()
