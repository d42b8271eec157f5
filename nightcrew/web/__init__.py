"""The web page: it shows the runs in a browser, and takes approvals and other commands."""
