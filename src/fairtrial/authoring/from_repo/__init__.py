"""`init --from-repo`: arms with and without one treatment, on tasks from a repository's history."""
