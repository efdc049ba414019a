"""C++ types: what each accepts from Python, and the bytes that it becomes."""
