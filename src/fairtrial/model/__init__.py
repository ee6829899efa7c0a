"""The stored values of a design and of a trial's outcome, and what follows from them alone."""
