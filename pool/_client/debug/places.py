"""Which workers keep the frames behind an error."""

from pool._protocol.work import Failure, Place

_ATTRIBUTE = "_pool_place"


def mark_place(error: BaseException, failure: Failure) -> None:
    """Note on a worker's error, as the notebook has it, where its frames are."""
    if failure.place is not None:
        vars(error)[_ATTRIBUTE] = tuple(failure.place)


def places_of(error: object) -> dict[int, int]:
    """By rank, the keys of the frames behind a worker's error, a block's or a loop's."""
    if not isinstance(error, BaseException):
        return {}
    own = vars(error)
    parts = own["errors"].values() if isinstance(own.get("errors"), dict) else [own.get("error")]
    marks = (vars(e).get(_ATTRIBUTE) for e in (error, *parts) if isinstance(e, BaseException))
    return {place.rank: place.key for place in map(Place._make, filter(None, marks))}
