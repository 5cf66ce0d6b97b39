import numpy as np
import pytest

from tests.forms.support import assert_goes, assert_stays, model_of
from tests.support import check, run, trials


def einsum(equation, *shapes, kind="float", opset=21):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(
        f"{kind}{f'[{sizes}]' if sizes else ''} {name}" for name, sizes in zip(names, shapes, strict=True)
    )
    return model_of(f"({inputs}) => ({kind}[] y)", f'y = Einsum<equation="{equation}">({", ".join(names)})', opset)


@pytest.mark.parametrize(
    "case",
    [
        "bid,bjd->bij B,S,4 B,T,4", "bhid,bjd->bhij B,H,S,4 B,T,4", "ij,jk N,K K,M", "kj,ji N,K K,M", "i,i-> N N",
        "i,j->ji N M", "ij,j->i N,K K", "ij,ij->ij N,1 N,3", "ij->ji N,M", "ij->j N,M", "ij-> N,M", "bii->bi B,3,3",
        "ii 3,3", "iii->i 2,2,2", "...ij,...jk->...ik B,1,2,3 1,4,3,2", "...i,...i B,3 1,3", "ij,jk,kl->li N,2 2,3 3,M",
        "abcd,cde->abe B,S,2,3 2,3,4", "ij,jk->ik N,1 3,M", "ij,jk->ik 2,K L,2", "bij,bjk->bik B,2,3 1,3,2",
        "ij,kl->ik N,2 M,3", "bnc,hcd->bhnd B,N,3 2,3,4",
    ],
)  # fmt: skip
def test_any_equation(case):
    equation, *shapes = case.split()
    result = assert_goes("Einsum", einsum(equation, *shapes), hard=[np.nan]).model
    for feeds in trials(result):  # ONNX Runtime's own Einsum crashes on empty tensors.
        try:
            wanted = np.einsum(equation, *feeds.values())
        except ValueError:
            continue
        np.testing.assert_allclose(run(result, feeds)[0], wanted, rtol=1e-4, atol=1e-3, strict=True)


def test_integers():
    assert_goes("Einsum", einsum("ij,kj->ik", "N,3", "M,3", kind="int64"))


def test_a_diagonal_of_free_size_stays():
    assert_stays("Einsum", einsum("ii->i", "N,N"), "is not fixed")


def test_no_avoided_operator_takes_its_place():
    assert_stays("Einsum MatMul", einsum("ij,jk->ik", "2,3", "3,4"), "needs MatMul, which is avoided too")


@pytest.mark.parametrize(
    "case", ["bij,bjd->bid B,S,T B,T,4", "jk,ij->ik K,3 N,K", "bsd,dh->bsh B,S,4 4,2", "...ij,...jk B,2,3 B,3,2"]
)
def test_one_matmul_is_one_by_default(case):
    assert check(einsum(*case.split())).ops == {"MatMul": 1}


def test_a_constant_is_transposed_by_default():
    weight = np.arange(8, dtype=np.float32).reshape(2, 4)
    model = model_of("(float[B,S,4] x) => (float[] y)", 'y = Einsum<equation="bsd,hd->bsh">(x, w)', w=weight)
    assert check(model).ops == {"MatMul": 1}


@pytest.mark.parametrize(
    "case",
    [
        "bid,bjd->bij B,S,4 B,T,4", "ij,jk->ik 2,K L,2", "bij,bjk->bik B,2,3 1,3,2", "ij,j->i N,K K", "ij->ji N,M",
        "ijk,jkl->il 2,3,4 3,4,2", "ij,jk->i 2,3 3,4", "ii,ik->ik 3,3 3,2",
    ],
)  # fmt: skip
def test_others_stay_by_default(case):
    assert check(einsum(*case.split())).ops == {"Einsum": 1}
