import subprocess
import sys

import pytest

import fbhelpers as fb


def loaded_after(code):
    probe = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split())


def test_import_loads_nothing_heavy():
    assert not loaded_after("import fbhelpers, fbhelpers.cli") & {"torch", "numba", "seaborn", "pandas"}


def test_the_fused_engine_needs_no_torch():
    assert "torch" not in loaded_after(
        "import fbhelpers as fb; fb.train(fb.federate(fb.load('adult')), rounds=1).predictions"
    )


@pytest.mark.parametrize("name", [name for name in fb.__all__ if name != "__version__"])
def test_every_public_name_is_documented(name):
    assert getattr(fb, name).__name__ == name
    assert getattr(fb, name).__doc__


def test_input_error_is_a_value_error():
    assert issubclass(fb.InputError, ValueError)
