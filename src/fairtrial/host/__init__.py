"""One machine that runs trials: its sandbox, credentials, installed agents and each task's cached dependencies."""
