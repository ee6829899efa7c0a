"""Rebuilds an agent's conversations from the requests that passed the gateway, and exports them as ATIF."""
