"""Recipes, which are named sets of overrides, and how several of them combine."""

from collections.abc import Mapping
from typing import Any

from ra2fd_jax.errors import InputError

Overrides = Mapping[str, Any]  # Values by dotted key.


class DerivedRecipe(dict[str, Any]):
    """The overrides of `parent` with `changes` applied. Combined with `parent`, it replaces it."""

    def __init__(self, parent: Overrides, changes: Overrides) -> None:
        super().__init__({**parent, **changes})
        self.parent = parent


def combine_recipes(
    config_name: str, recipes: Mapping[str, Overrides], selection: str
) -> tuple[list[str], Overrides]:
    """Merges the recipes that `selection` lists. The result does not depend on their order.

    Args:
        config_name: The config that `recipes` belongs to, for error messages.
        recipes: The available recipes, by name.
        selection: Recipe names separated by commas, such as "llama,cross_encoder". May be empty.

    Returns:
        The names of the applied recipes, in the order of `recipes`, and their merged overrides.

    Raises:
        InputError: A name is unknown, or two recipes set one key to different values.
    """
    requested_names = [name for name in map(str.strip, selection.split(",")) if name]
    for name in requested_names:
        if name not in recipes:
            raise InputError(
                f"{config_name} has no recipe {name!r}. It has: {', '.join(recipes) or 'none'}."
            )
    parents = [getattr(recipes[name], "parent", None) for name in requested_names]
    names = [
        name
        for name, recipe in recipes.items()
        if name in requested_names and not any(recipe is parent for parent in parents)
    ]
    overrides: dict[str, Any] = {}
    recipe_name_by_key: dict[str, str] = {}
    for name in names:
        for key, value in recipes[name].items():
            if overrides.setdefault(key, value) != value:
                first_name = recipe_name_by_key[key]
                raise InputError(
                    f"The {config_name} recipes {first_name!r} and {name!r} conflict: "
                    f"{first_name!r} sets {key}={overrides[key]!r}, and {name!r} sets "
                    f"{key}={value!r}. Use one of them, and override single keys."
                )
            recipe_name_by_key.setdefault(key, name)
    return names, overrides
