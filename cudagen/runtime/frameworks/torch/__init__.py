"""Functions under autograd, torch.compile, torch.export and torch.func.

This folder imports `frameworks` and the layers below it, and torch. Only `hooks` and
`pickling` can be imported without torch.

A call enters at `calls`, or under torch.compile at `dynamo`. `autocast` may cast its
inputs, and `dtensors` may turn it into a call on local shards. It then becomes a node
of `autograd`'s graph, or one of `operators`. `launch_operator` puts a plain launch on
the same operators, for `torch_op`.
"""
