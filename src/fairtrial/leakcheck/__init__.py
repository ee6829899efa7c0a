"""Checks that no instruction or treatment gives a task's fix away, and that an instruction names what tests need."""
