"""Monthly payroll from an append-only journal."""
