"""An incremental static-site builder."""
