"""What the choices of `simulation.engine` model."""

_WITH_QUEUES = frozenset(("chunk", "hybrid", "reference"))


def has_queues(engine: str) -> bool:
    """Return whether an engine moves chunks through switches' buffers, and so has queues, pauses and loss."""
    return engine in _WITH_QUEUES


def simulates(engine: str) -> bool:
    """Return whether an engine builds the fabric and runs events on it, so that it counts and depends on the seed."""
    return engine != "analytic"
