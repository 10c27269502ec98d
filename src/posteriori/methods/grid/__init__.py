"""Independent draws and the integral of a density of up to three coordinates."""
