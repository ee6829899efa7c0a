"""The `plan` command: what a design is likely to find and to cost, before its trials are paid for."""
