"""How the workers' environment differs from the notebook's."""

from pool._crew import Crew


def check_at_open(crew: Crew) -> None:
    pass
