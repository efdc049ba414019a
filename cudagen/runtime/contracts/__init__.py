"""Evaluates a contract for one call or launch. Nothing here allocates or launches.

For a call, `Member` matches the arguments to operands, `Sizes` binds the sizes, and
`Binding` completes the outputs and the launch. For a plain launch, `Bounds` checks the
arrays' sizes. This folder imports `modules` and the layers below it.
"""
