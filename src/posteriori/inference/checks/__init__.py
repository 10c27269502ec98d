"""The checks that every solution passes through."""
