"""Links: reliable, ordered connections that carry batches of frames."""
