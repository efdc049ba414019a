"""Finds a CUDA toolkit and runs its compilers. Nothing else starts one."""
