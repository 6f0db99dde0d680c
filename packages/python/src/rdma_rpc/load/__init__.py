"""When and where a call runs, when it is shed, and the memory budget."""
