"""What pandas, SciPy and scikit-learn pickle beside an object's value: caches, counts, addresses.

Those change when the object is only read, or from one process to the next. So a fingerprint leaves
them out. A name that a library no longer uses costs only a false alarm.
"""

from typing import Any

# Attributes, by the package of the object's class.
_NAMES = {
    "pandas": {"_cache"},
    "scipy.sparse": {"_has_canonical_format", "_has_sorted_indices", "has_canonical_format"},
    "scipy.spatial": {"_transform", "_vertex_to_simplex", "_vertex_neighbor_vertices"},
    "sklearn.feature_extraction": {"_stop_words_id"},
    "sklearn.neighbors": set(),
}
# Places in a search tree's state, by its package and the state's length.
_PLACES = {
    ("scipy.spatial", 10): range(1),  # its nodes hold addresses, and follow from the rest
    ("sklearn.neighbors", 13): range(7, 11),  # what its last query cost
}
_TREES = ("KDTree", "cKDTree", "BallTree")
_PACKAGES = tuple(_NAMES)


def without_scratch(thing: object) -> Any:
    """A recipe that is only good for comparing, if `thing` is of one of those packages."""
    module = str(type(thing).__module__)
    if not module.startswith(_PACKAGES) or isinstance(thing, type):
        return None
    package = next((own for own in _PACKAGES if f"{module}.".startswith(f"{own}.")), None)
    if package is None:
        return None
    recipe = thing.__reduce_ex__(4)
    if isinstance(recipe, str) or len(recipe) < 3:
        return recipe
    state = recipe[2]
    if type(thing).__name__ in _TREES and type(state) is tuple:
        places = _PLACES.get((package, len(state)), ())
        state = tuple(part for place, part in enumerate(state) if place not in places)
    return *recipe[:2], _without(_NAMES[package], state), *recipe[3:]


def _without(names: set[str], state: Any) -> Any:
    if type(state) is dict:
        return {name: own for name, own in state.items() if name not in names}
    if type(state) is tuple:  # Cython adds an object's attributes only once it has some
        parts = (_without(names, part) for part in state)
        return tuple(part for part in parts if type(part) is not dict or part)
    return state
