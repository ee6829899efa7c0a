"""The proxy between an agent and its model. It holds the real key, meters tokens and retries failures."""
