"""The statement that pages through a table by id, along the index meant for its filters.

Given `definition = $3 ORDER BY id DESC LIMIT 100`, a planner that thinks the value common walks the
primary key instead, through all of history if the value is only common long ago. Bounds on whole
rows, with the index's columns in the ORDER BY, leave it no such choice on either database.
"""

from functools import cache

from headrace.engine.records import Table

#: The columns between the namespace and the id in each index, the most selective first.
_INDEXES = {
    "hr_runs": (
        ("backfill", "state"),
        ("backfill",),
        ("definition", "state"),
        ("definition",),
        ("state",),
    ),
    "hr_operations": (("target",), ("kind",)),
    "hr_backfills": (("definition",),),
}


@cache
def newest(table: Table, equal: tuple[str, ...]) -> str:
    """It takes the namespace, the limit, the id to stay below, and a value for each of `equal`."""
    marks = {column: f"${at}" for at, column in enumerate(equal, 4)}
    index = next((own for own in _INDEXES.get(table.name, ()) if set(own) <= marks.keys()), ())
    if index:
        columns, values = ", ".join(index), ", ".join(map(marks.pop, index))
        tests = [f"({columns}, id) < ({values}, $3)", f"({columns}) >= ({values})"]
        tests.append(f"{index[0]} IS NOT NULL")  # A partial index asks for it.
        # Comparing the outcome hides these from SQLite, which prefers an index on any equality.
        tests += [f"({column} = {mark}) = TRUE" for column, mark in marks.items()]
    else:
        tests = ["id < $3", *(f"{column} = {mark}" for column, mark in marks.items())]
    return (
        f"SELECT {', '.join(table.columns)} FROM {table.name} "
        f"WHERE namespace = $1 AND {' AND '.join(tests)} "
        f"ORDER BY {', '.join(f'{column} DESC' for column in (*index, 'id'))} LIMIT $2"
    )
