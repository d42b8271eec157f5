"""`nightcrew eval`: golden tasks as ordinary runs in a scratch home, judged by hidden tests."""
