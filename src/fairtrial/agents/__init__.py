"""The coding agents: how to install each one, start it unattended on a prompt, and read its output."""
