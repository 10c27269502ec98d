"""Calling a user's network: its batches, its device and its memory."""
