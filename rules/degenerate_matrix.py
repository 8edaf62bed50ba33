import math

from numlint.rule import (
    Claim,
    Facts,
    Fit,
    GetItem,
    Hit,
    Incident,
    Node,
    Op,
    Origin,
    Rule,
    Why,
    base,
    event,
    explain,
    onward,
)


def _gram(facts: Facts, matrix: Node, may_be_cross: bool) -> Node | None:
    """The product of a data matrix with its own transpose, or with another's, if that is all `matrix` is."""
    matrix = base(matrix)
    while matrix.op in (Op.div, Op.mul) and len(matrix.raw) == 2 and facts.of(matrix[1]).origin is Origin.FIXED:
        matrix = base(matrix[0])
    is_gram = matrix.op in (Op.matmul, Op.mm, Op.bmm) and (
        base(matrix[0]).identity() == base(matrix[-1]).identity()
        or (may_be_cross and matrix[0].op in (Op.t, Op.transpose) and facts.of(matrix).origin is Origin.DATA)
    )
    return matrix if (is_gram or matrix.op is Op.cov) and facts.of(matrix).origin is not Origin.FIXED else None


def check(facts: Facts, node: Node) -> Hit | None:
    gram = _gram(facts, node[0], may_be_cross=node.op is Op.svd)
    if gram is None:
        return None
    if node.op in (Op.logdet, Op.slogdet):
        text, bad, effect = (
            "is singular when there are fewer samples than features",
            -math.inf,
            "its log-determinant is -inf",
        )
    elif any(
        isinstance(user, GetItem)
        and user[1].literal() in ((1, -1) if node.op is Op.eigh else (0, 2, -1))
        and user.label != "_"
        and onward(user)
        for user in onward(node)
    ):
        text, bad, effect = "has repeated eigenvalues when its rank is low", 0.0, "the eigenvectors' gradient is NaN"
    else:
        return None
    hazard = facts.hazard(node, node[0], [event(gram, 0.0, Why.FLAT, text)], lambda _: bad)
    return Hit(hazard, explain(facts, hazard, effect)) if hazard else None


def is_own(incident: Incident) -> bool:
    factorises = incident.op in (Op.svd, Op.eigh, Op.eig, Op.cholesky, Op.qr)
    return factorises or incident.op in (Op.logdet, Op.slogdet, Op.det, Op.inv, Op.pinv, Op.solve, Op.lstsq)


RULE = Rule(
    name="degenerate-matrix",
    summary="`logdet`, `eigh` or `svd` of a covariance or Gram matrix that can be rank-deficient.",
    explanation="""
    A covariance estimated from a batch is singular whenever the batch is smaller than the feature count or a feature
    is constant. Its log-determinant is then -inf, and its eigenvectors' gradient divides by gaps of zero between
    eigenvalues.
    """,
    advice="For a determinant, add a small multiple of the identity. For a spectrum, use `eigvalsh` or `svdvals`.",
    bad="""
    def f(features):
        return torch.logdet(features.T @ features)

    ARGS = (torch.ones(1, 3),)
    """,
    good="""
    def f(features):
        return torch.logdet(features.T @ features + 1e-3 * torch.eye(features.size(1)))
    """,
    operations=(Op.logdet, Op.slogdet, Op.eigh, Op.svd),
    check=check,
    live=Claim(Fit.OPERATION, is_own),
)
