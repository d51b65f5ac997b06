"""One folder for each question that the package answers about a federation."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["audit", "drift", "pdfl", "remedies"]
)  # for `fb.audit` and so on
