"""`make test-schema`: the HTTP API under schemathesis."""
