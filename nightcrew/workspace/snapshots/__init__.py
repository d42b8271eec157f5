"""Byte-exact snapshots of a workspace's files."""
