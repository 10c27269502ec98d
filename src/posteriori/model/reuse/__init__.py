"""Running a fitted model function again: on other rows, and as the model that it was."""
