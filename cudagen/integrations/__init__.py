"""Where cudagen meets other tools."""
