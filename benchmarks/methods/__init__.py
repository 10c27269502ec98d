"""How right and how quick the methods are, on targets with known answers."""
