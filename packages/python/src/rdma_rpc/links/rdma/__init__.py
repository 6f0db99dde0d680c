"""The link of docs/protocol/rdma.md, on the verbs objects of the C++ core."""
