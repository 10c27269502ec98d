"""From a table to numbers: variables, factors, design matrices and their summaries."""
