"""Strips unused code from a Python application."""
