"""The linear algebra of `analytic`: a large packed Gram matrix, and a few rows not yet added to it.

On a CPU this calls SciPy's LAPACK, which works on one triangle in place and factorises twice as
fast as torch's does on AMD. On a GPU it is torch throughout.
"""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from upland.learners.outer_sum import OuterSum, Term
from upland.sittings import by_size


def add_rows(width: int, packed: Tensor | None, parts: Iterable[Term]) -> Tensor:
    """The packed lower triangle of `packed` + the sum of sign x rowsᵀ rows over `parts`."""
    gram = torch.zeros(width, width).T if packed is None else _unpack(packed, width)
    for sign, rows in parts:
        if rows.is_cuda or gram.is_cuda:
            gram = gram.cuda().addmm_(rows.cuda().T, rows.cuda(), alpha=sign)
        elif len(rows):
            blas.ssyrk(sign, rows.numpy().T, beta=1, c=gram.numpy(), lower=1, overwrite_c=1)
    return torch.from_numpy(lapack.strttp(gram.cpu().numpy(), uplo="L")[0])


def _unpack(packed: Tensor, width: int) -> Tensor:
    return torch.from_numpy(lapack.stpttr(width, packed.numpy(), uplo="L")[0])


@dataclass(frozen=True)
class Factor:
    """L, where L Lᵀ = gram + penalty x I. With no Gram matrix that is a multiple of I."""

    penalty: float
    lower: Tensor | None

    @classmethod
    def of(cls, packed: Tensor | None, width: int, penalty: float, device: torch.device) -> Factor:
        if packed is None:
            return cls(penalty, None)
        matrix = _unpack(packed, width)
        matrix.diagonal().add_(penalty)
        if device.type == "cuda":
            matrix = matrix.to(device).tril_()
            lower, failure = torch.linalg.cholesky_ex(matrix + matrix.tril(-1).T)
        else:
            array, failure = lapack.spotrf(matrix.numpy(), lower=1, overwrite_a=1, clean=0)
            lower = torch.from_numpy(array)
        if failure:
            raise ArithmeticError("the running sums are not positive definite; rebuild the model")
        return cls(penalty, lower)

    def whiten(self, rows: Tensor) -> Tensor:
        """rows L⁻ᵀ"""
        if self.lower is None:
            return rows / self.penalty**0.5  # type: ignore[no-any-return]
        return torch.linalg.solve_triangular(self.lower, rows.T, upper=False).T  # type: ignore[no-any-return]

    def unwhiten(self, columns: Tensor) -> Tensor:
        """L⁻ᵀ columns"""
        if self.lower is None:
            return columns / self.penalty**0.5  # type: ignore[no-any-return]
        return torch.linalg.solve_triangular(self.lower.T, columns, upper=True)  # type: ignore[no-any-return]


_last_factor: dict[tuple[int, int, float], Factor] = {}


def factor_of(gram: OuterSum, width: int, penalty: float, device: torch.device) -> Factor:
    """Small steps share a Gram matrix, so the last factor is kept for as long as its matrix is."""
    key = id(gram.base), id(gram.rows), penalty
    if gram.base is None:
        return Factor(penalty, None)
    if (factor := _last_factor.get(key)) is None:
        _last_factor.clear()  # It is the largest thing in memory, so it goes first.
        factor = _last_factor[key] = Factor.of(gram.folded().base, width, penalty, device)
        for part in gram.state("").values():
            weakref.finalize(part, _last_factor.pop, key, None)
    return factor


class System:
    """A = L Lᵀ + rowsᵀ rows, inverted by Woodbury's identity at a cost of rows x width².

    The identity subtracts nearly equal terms, which under a small penalty needs float64.
    """

    def __init__(self, factor: Factor, rows: Tensor) -> None:
        self._factor, self._rows = factor, factor.whiten(rows).double()
        inner = self._rows @ self._rows.T
        inner.diagonal().add_(1)
        self._inner = torch.linalg.cholesky(inner)

    def solve(self, targets: Tensor) -> Tensor:
        """A⁻¹ targetsᵀ"""
        white = self._factor.whiten(targets).T.double()
        taken = self._rows.T @ torch.cholesky_solve(self._rows @ white, self._inner)
        return self._factor.unwhiten((white - taken).float())

    def hat_blocks(self, rows: Tensor, sittings: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """rows A⁻¹ rowsᵀ within each sitting, as `by_size` groups them, with their rows' places."""
        white = self._factor.whiten(rows).double()
        taken = torch.linalg.solve_triangular(self._inner, self._rows @ white.T, upper=False).T
        for members in by_size(sittings):
            own, less = white[members], taken[members]
            yield members, own @ own.mT - less @ less.mT
