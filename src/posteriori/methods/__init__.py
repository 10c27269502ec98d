"""From a log density to draws. A method sees no names and no graph."""
