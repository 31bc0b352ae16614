"""Tells SQLite's planner what a namespace with a long history looks like.

With no statistics it takes `namespace = ?` to leave ten rows, and so walks a primary key rather
than use a better index. Real ones would be of the tables while they were still small.
"""

import sqlite3

_ROWS = 1_000_000


def assume_large_tables(db: sqlite3.Connection) -> None:
    """Call it after the migrations, and before other connections open."""
    indexes = db.execute(
        """SELECT t.name, i.name, i."unique", count(*)
        FROM sqlite_schema AS t, pragma_index_list(t.name) AS i, pragma_index_info(i.name) AS c
        WHERE t.type = 'table' GROUP BY i.name HAVING max(c.seqno = 0 AND c.name = 'namespace')"""
    ).fetchall()
    rows = []
    for table, index, unique, columns in indexes:
        # How many rows share the first one, two... columns. Each leaves a thirtieth.
        sharing = [max(2, _ROWS // 30**depth) for depth in range(columns)]
        sharing[-1] = 1 if unique else sharing[-1]
        rows.append((table, index, " ".join(map(str, [_ROWS, *sharing]))))
    db.executescript("BEGIN; ANALYZE sqlite_schema; DELETE FROM sqlite_stat1")
    db.executemany("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", rows)
    db.execute("COMMIT")
    db.execute("ANALYZE sqlite_schema")  # Reads them in.
