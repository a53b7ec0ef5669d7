"""The rating scales, and the key file that maps a sheet's rows to systems. Raters never see it."""

import dataclasses
from pathlib import Path

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import get_field, get_string_list_field, read_versioned_json

ID_COLUMN = "id"
SCALES = {
    "faithfulness": "Does the reply agree with the knowledge?",
    "humanness": "Is the reply fluent and natural?",
}
MIN_RATING, MAX_RATING = 1, 5
_KEY_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class RatingItem:
    """One distinct reply to a turn, which several systems may have given."""

    turn_number: int  # The row of the predictions files, from 1.
    systems: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class RatingKey:
    """The contents of a `.key.json` file."""

    systems: tuple[str, ...]
    items: dict[str, RatingItem]  # By item id, in the order of the sheet.
    seed: int

    @property
    def turns(self) -> list[int]:
        """The sampled turn numbers, ascending."""
        return sorted({item.turn_number for item in self.items.values()})

    def get_item_ids(self, system: str) -> list[str]:
        """Returns the ids of the replies of `system`, ordered by turn."""
        item_ids = [item_id for item_id, item in self.items.items() if system in item.systems]
        return sorted(item_ids, key=lambda item_id: self.items[item_id].turn_number)


def get_key_path(sheet_path: Path) -> Path:
    """Returns the path of the key that belongs to a sheet."""
    return sheet_path.with_suffix(".key.json")


def write_key(path: Path, key: RatingKey) -> None:
    """Writes `key` atomically."""
    items = {
        item_id: {"turn": item.turn_number, "systems": item.systems}
        for item_id, item in key.items.items()
    }
    stored = {"format": _KEY_FORMAT, "systems": key.systems, "items": items, "seed": key.seed}
    write_json(path, stored)


def read_key(path: Path) -> RatingKey:
    """Raises InputError if `path` is not a key, or a system lacks exactly one reply per turn."""
    stored, location = read_versioned_json(path, _KEY_FORMAT), str(path)
    if "items" not in stored:
        raise InputError(f"{path} is not a key. Pass the .key.json file written with the sheet.")
    systems = get_string_list_field(stored, "systems", location)
    items = {}
    for item_id, stored_item in get_field(stored, "items", dict, location).items():
        item_location = f"{location}, item {item_id}"
        items[item_id] = RatingItem(
            turn_number=get_field(stored_item, "turn", int, item_location),
            systems=get_string_list_field(stored_item, "systems", item_location),
        )
    key = RatingKey(systems, items, get_field(stored, "seed", int, location))
    for system in systems:
        if [items[item_id].turn_number for item_id in key.get_item_ids(system)] != key.turns:
            raise InputError(
                f"{path} does not list exactly one reply per turn for {system}. "
                "Restore the unmodified key."
            )
    return key
