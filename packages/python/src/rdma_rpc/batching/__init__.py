"""Dynamic batching: calls of all connections that one function serves together."""
