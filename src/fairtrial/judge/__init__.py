"""The model judge, which scores delivered work against a rubric without knowing which arm did it."""
