"""`Section`, the base of every config dataclass, which validates fields by their annotations."""

import copy
import dataclasses
import difflib
import functools
import math
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from ra2fd_jax.errors import InputError

NOT_A_KEY = {"is_key": False}  # Metadata of a dataclass field that is not a config key.
_TYPE_DESCRIPTIONS = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    types.NoneType: "None",
}


class Constraint(NamedTuple):
    """A condition on a value. `description` completes the sentence "KEY must be ..."."""

    description: str
    is_satisfied: Callable[[Any], bool]


_POSITIVE = Constraint("above 0", lambda value: 0 < value < math.inf)
_NON_NEGATIVE = Constraint("0 or more", lambda value: 0 <= value < math.inf)
PositiveInt = Annotated[int, _POSITIVE]
PositiveFloat = Annotated[float, _POSITIVE]
NonNegativeInt = Annotated[int, _NON_NEGATIVE]
NonNegativeFloat = Annotated[float, _NON_NEGATIVE]
Fraction = Annotated[float, Constraint("from 0 to 1", lambda value: 0 <= value <= 1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Section:
    """A group of config keys. An invalid value raises InputError on construction.

    The message starts with the key, so that an enclosing section can prepend its own name.

    Attributes:
        extra_values: The keys that a user's config file added to this section. `to_dict` and
            `get_value` include them.
    """

    extra_values: Mapping[str, Any] = dataclasses.field(
        default_factory=dict, hash=False, repr=False, metadata=NOT_A_KEY
    )

    def __post_init__(self) -> None:
        for name, annotation in _get_annotations(self).items():
            object.__setattr__(self, name, _validate_value(name, getattr(self, name), annotation))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Builds the section from a nested dict, in which a missing key takes its default."""
        return cls()._merge(values)

    def to_dict(self) -> dict[str, Any]:
        """Returns a nested dict with sorted keys, which is also the format in `run.json`."""
        values = copy.deepcopy(dict(self.extra_values))
        for name in _get_annotations(self):
            value = getattr(self, name)
            values[name] = value.to_dict() if isinstance(value, Section) else value
        return dict(sorted(values.items()))

    def get_value(self, key: str) -> Any:
        """Returns the value or the section at the dotted `key`. Raises InputError if absent."""
        node: Any = self
        for name in key.split("."):
            if isinstance(node, Section) and name in _get_annotations(node):
                node = getattr(node, name)
                continue
            children = node.extra_values if isinstance(node, Section) else node
            if not isinstance(children, Mapping) or name not in children:
                raise make_unknown_key_error(key, flatten_dict(self.to_dict()))
            node = children[name]
        return node

    def _merge(self, values: Mapping[str, Any]) -> Self:
        """Returns a copy in which the nested `values` replace this section's."""
        annotations = _get_annotations(self)
        changes: dict[str, Any] = {}
        extra_values = dict(self.extra_values)
        for name in annotations:  # In field order, so an error in `train` precedes a stage's.
            if name in values:
                changes[name] = _merge_value(name, getattr(self, name), values[name])
        for name in values.keys() - annotations.keys():
            extra_values[name] = copy.deepcopy(values[name])
        return dataclasses.replace(self, **changes, extra_values=extra_values)


def flatten_dict(values: Mapping[str, Any]) -> dict[str, Any]:
    """Maps the dotted key of each leaf in the nested `values` to its value."""
    leaves: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            leaves |= {f"{name}.{key}": leaf for key, leaf in flatten_dict(value).items()}
        else:
            leaves[str(name)] = value
    return leaves


def make_unknown_key_error(key: str, valid_keys: Iterable[str]) -> InputError:
    """Returns the error for a `key` that is not among `valid_keys`, with the closest of them."""
    valid_keys = list(valid_keys)
    if children := [valid_key for valid_key in valid_keys if valid_key.startswith(f"{key}.")]:
        return InputError(f"{key} is a config section. Set one of its keys, such as {children[0]}.")
    matches = difflib.get_close_matches(key, valid_keys, n=1, cutoff=0.75)
    suggestion = f" Did you mean {matches[0]}?" if matches else ""
    return InputError(f"There is no config key {key}.{suggestion}")


def make_type_error(key: str, value: Any, *expected_types: type) -> InputError:
    """Returns the error for a `value` of `key` that has none of `expected_types`."""
    descriptions = (_TYPE_DESCRIPTIONS.get(t, f"of type {t.__name__}") for t in expected_types)
    return InputError(f"{key} must be {' or '.join(descriptions)}, not {value!r}.")


def _get_annotations(section: Section) -> dict[str, Any]:
    """Maps each key of `section` to its type annotation."""
    section_class: type = type(section)
    return _get_class_annotations(section_class)


@functools.cache
def _get_class_annotations(section_class: type) -> dict[str, Any]:
    annotations = typing.get_type_hints(section_class, include_extras=True)
    fields = dataclasses.fields(section_class)
    return {f.name: annotations[f.name] for f in fields if f.metadata.get("is_key", True)}


def _merge_value(name: str, current_value: Any, value: Any) -> Any:
    if isinstance(current_value, Section) and isinstance(value, Mapping):
        try:
            return current_value._merge(value)
        except InputError as error:
            raise InputError(f"{name}.{error}") from None
    # A config file may clear an optional name or path with None.
    return "" if value is None and current_value == "" else value


def _validate_value(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value`, with an integer converted to a float and a path to a string as needed."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        if value not in arguments:
            raise InputError(f"{name} must be one of {', '.join(arguments)}, not {value!r}.")
        return value
    if origin is Annotated:
        value_type, constraint = arguments
        value = _validate_value(name, value, value_type)
        if not constraint.is_satisfied(value):
            raise InputError(f"{name} must be {constraint.description}, not {value!r}.")
        return value
    allowed_types = arguments or (annotation,)
    if float in allowed_types and type(value) is int:
        return float(value)
    if str in allowed_types and isinstance(value, os.PathLike):
        return os.fspath(value)
    is_misplaced_bool = isinstance(value, bool) and bool not in allowed_types  # bool is an int.
    if is_misplaced_bool or not isinstance(value, allowed_types):
        raise make_type_error(name, value, *allowed_types)
    return value
