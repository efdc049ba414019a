"""`explain` follows the layout of tensors that have no memory."""

from generated import basics, binary


def test_explain_sees_their_copies(torch):
    x = torch.empty(4, 4, device="meta")
    other = torch.empty_like(x)
    assert binary.add.explain(x.t(), other).copied == ("x",)
    assert binary.add.explain(x[:-1], x[1:], out=x[1:]).copied == ("x",)
    assert basics.transpose.explain(x, out=x).copied == ("x",)
    assert basics.transpose.explain(x, out=other).copied == ()
