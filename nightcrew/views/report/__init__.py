"""The morning report, request cards and the audit log."""
