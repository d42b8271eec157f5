"""The journal's tables and migrations, on SQLite and on Postgres."""
