"""Readers of environment variables and of the files that users write."""
