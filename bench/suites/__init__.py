"""The suites. Each module here is one, found by its name, and has a function `run(session)`.

A suite asks `session.wants(name)` before each case, measures it inside `session.case(name)` with
`bench.method.race`, and adds a row to a `session.table`. See matmul.py.
"""
