"""Rounds array sizes up to a few values, because each distinct shape is compiled."""


def round_up_to_power_of_two(size: int) -> int:
    """Returns the smallest power of two that is at least `size`, for `size` >= 1."""
    return 1 << (size - 1).bit_length()
