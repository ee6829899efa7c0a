"""A report engine with stored summaries."""
