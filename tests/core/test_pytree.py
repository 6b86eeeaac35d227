import jax

from jbels import drift


def test_records_of_two_classes_never_share_a_compiled_program():
    ddm, eddm = drift.DDM(), drift.EDDM()
    assert jax.tree.structure(ddm) != jax.tree.structure(eddm)
    assert jax.tree.structure(ddm) == jax.tree.structure(drift.DDM())
    assert jax.tree.map(lambda leaf: leaf, eddm) == eddm
