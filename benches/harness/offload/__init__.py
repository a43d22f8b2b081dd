"""Replays a trace against a real API, and compares every read with the answer of the API itself."""
