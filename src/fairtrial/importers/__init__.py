"""Reads results that were made elsewhere (tables, Harbor jobs and Inspect logs) into a Table."""
