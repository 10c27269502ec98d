"""Reading a formula's text, before any data: its syntax, functions and algebra of terms."""
