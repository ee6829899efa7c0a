"""Turns the commits of a repository into calibrated tasks."""
