"""A pytest plugin that keeps the garbage collector from rescanning long-lived objects."""

import gc

# Importing the frameworks and SDKs allocates millions of objects that never become garbage.
ALLOCATIONS_PER_COLLECTION = 20_000


def pytest_configure():
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    # pytest and the interpreter run several full collections at exit.
    gc.freeze()
