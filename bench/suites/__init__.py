"""The suites. Each module here is one, found by its name, and has a function `tables(session)`.

That yields each `Table` with its `Case`s, and measures nothing. See layers.py.
"""
