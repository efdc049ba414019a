"""The back end that runs CUDA kernels on the CPU, in `cudagen.emulator`.

It imports the layers below it, and CUDA's back end, to which it leaves arrays that are
on a GPU. It is loaded only while `cudagen.emulate` is on.
"""
