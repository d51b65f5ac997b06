"""Check a dataclass's fields against their annotations, with pydantic, and word a failure as an `InputError`."""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from fbhelpers.errors import InputError, brief, unknown

_CONFIG = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
_REQUIREMENTS = {  # by pydantic's type of error
    "bool_type": "True or False",
    "int_type": "a whole number",
    "float_type": "a finite number",
    "finite_number": "a finite number",
    "greater_than": "above {gt:,.10g}",
    "greater_than_equal": "at least {ge:,.10g}",
    "less_than": "below {lt:,.10g}",
    "less_than_equal": "at most {le:,.10g}",
}


def from_numpy(value: Any) -> Any:
    """Turn a NumPy scalar into Python's own type, which strict validation accepts. Leave anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


@cache
def _validators(cls: type) -> dict[str, TypeAdapter[Any]]:
    annotations = get_type_hints(cls, include_extras=True)
    return {name: TypeAdapter(annotation, config=_CONFIG) for name, annotation in annotations.items()}


def _input_error(cls: type, name: str, error: ValidationError) -> InputError:
    failure = error.errors()[0]
    context = failure.get("ctx", {})
    value = failure["input"]
    if isinstance(context.get("error"), InputError):
        return context["error"]
    if failure["type"] == "literal_error":
        return unknown(name, value, get_args(get_type_hints(cls)[name]))
    subject = f"Each value in {name}" if failure["loc"] else name
    if failure["type"] not in _REQUIREMENTS:
        return InputError(f"{subject} cannot be {brief(value)}. {failure['msg']}.")
    requirement = _REQUIREMENTS[failure["type"]].format(**context)
    return InputError(f"{subject} must be {requirement}, but is {brief(value)}.")


def validate_fields(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each field of `cls`, checked and converted as its annotation says."""
    validated = {}
    for name, validator in _validators(cls).items():
        try:
            validated[name] = validator.validate_python(from_numpy(values[name]))
        except ValidationError as error:
            refusal = _input_error(cls, name, error)
            raise refusal from refusal.__cause__  # keeps the traceback of an error in the user's own code
    return validated
