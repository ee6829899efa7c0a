"""A spreadsheet for the command line."""
