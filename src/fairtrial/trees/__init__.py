"""Stores file trees by content hash, compares them, and checks them out as folders."""
