"""What a schedule is, and which tasks each of its runs takes."""
