"""The frames of docs/protocol/frames.md, into and out of a link."""
