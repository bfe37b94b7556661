"""The API server: a client, list-and-watch, and slim views of its objects."""
