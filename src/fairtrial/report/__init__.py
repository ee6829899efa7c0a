"""Renders results, registrations and progress as text, Markdown, CSV and HTML."""
