"""What a worker does around its activities: interceptors and background loops."""
