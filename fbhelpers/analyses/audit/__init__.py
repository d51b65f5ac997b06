"""Attacks that test what training, a model or its file gives away.

`canary_test` and `file_test` audit the code, on made-up rows, and `lower_bound` turns their guesses into a bound on ε.
`membership_test` and `class_mix_test` attack runs on your own data.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
