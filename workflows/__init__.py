"""The workflows. Start with `run.py`, then `task.py`; `policies.py` has the timeouts and retries.

Workflow code keeps no state of its own. Each activity records what it did in the journal and
returns a small plan of what comes next, and the workflows branch on those plans alone. So a new
run, a resumed one and one whose Temporal history was lost all take the same path.
"""
