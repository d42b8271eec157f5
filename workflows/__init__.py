"""The workflows. Start with `run.py`, then `task.py`; `policies.py` has the timeouts and retries.

The journal is the record of a run: an append-only store of events, outside Temporal. Each activity
records there what it did, and returns a small plan of what comes next. The workflows branch on
those plans, and keep nothing that the journal cannot give back. So a new run, a resumed one and one
whose Temporal history was lost all take the same path.

A request is a question for a person. An effect is a command of the user's, such as a deploy, that
runs after the merges once a person approves it. The shelf holds the tasks that could not finish,
until a person sends `retry`.
"""
