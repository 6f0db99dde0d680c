"""Pools, and the blocks that change hands in a payload."""
