"""Starts the `fabricsim` program in a process of its own."""

import gc
import os

# Python's collector would spend a third of a small run searching the libraries' objects, which are not garbage.
_OBJECTS_BEFORE_FIRST_COLLECTION = 500_000
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def start() -> None:
    """Run the command line, without the work that only a long-lived Python program needs."""
    gc.set_threshold(_OBJECTS_BEFORE_FIRST_COLLECTION)
    gc.callbacks.append(lambda phase, counts: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # spares a search of every installed package
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would spin on every core, for no large matrix
    from fabricsim.cli.main import main

    try:
        main()
    finally:
        gc.freeze()  # spares the searches on the way out


if __name__ == "__main__":
    start()
