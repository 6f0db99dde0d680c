"""The payloads of docs/protocol/encodings.md."""
