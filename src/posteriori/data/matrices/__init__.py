"""The matrices and graphs that users give, to a formula or in a model function."""
