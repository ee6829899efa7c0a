"""`fairtrial init`: creates an experiment's folder from a template, a git repository or an earlier experiment."""
