"""`make soak`: every feature at once, under `kill -9`. docs/testing.md says what it checks."""
