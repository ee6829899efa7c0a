"""The statistics, as pure functions of numbers that import nothing else of fairtrial. See docs/statistics.md."""
