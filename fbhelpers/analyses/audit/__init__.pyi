# The names of `fb.audit`. `__init__.py` reads this file, and imports each name on first use.
from .bound import lower_bound as lower_bound
from .canaries import canary_test as canary_test
from .files import file_test as file_test
from .membership import membership_test as membership_test
from .mixes import class_mix_test as class_mix_test
