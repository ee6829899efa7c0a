"""Results that were made elsewhere, read into a Table: files, then observations, then trials."""
