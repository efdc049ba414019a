"""Works out what a contract says of one call or launch. Nothing here runs anything.

For a call, `Member` matches the arguments to operands, `Sizes` binds the sizes, and
`Binding` completes the outputs and the launch. For a plain launch, `Bounds` checks the
arrays' sizes. It imports `modules` and the layers below it.
"""
