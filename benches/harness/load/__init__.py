"""Requests, and the tools that send them."""
