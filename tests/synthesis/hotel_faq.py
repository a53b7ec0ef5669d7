"""An FAQ of three entities with four entries each."""

from ra2fd_jax.data.records import Snippet

FAQ = [
    Snippet(f"Is there {amenity} at {name}?", f"{name} has {amenity}.", name, "hotel")
    for name in ("Maple Inn", "Harbor Lodge", "Juniper House")
    for amenity in ("parking", "wifi", "breakfast", "a pool")
]
REFUSAL = "No idea."
