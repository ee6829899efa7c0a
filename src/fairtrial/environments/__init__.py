"""What a task runs in: its image, its dependencies and its services, each made ready once on a machine."""
