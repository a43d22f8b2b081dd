"""One module for each server that a row can start. All listen on loopback."""
