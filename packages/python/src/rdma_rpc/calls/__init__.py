"""Both halves of a call, and the flow control of its streams."""
