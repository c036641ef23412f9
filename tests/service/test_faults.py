from benchmarks import faults


def test_one_fault_of_each_kind_loses_nothing(tmp_path):
    assert "each learned once" in faults.run(len(faults.KINDS), seed=0, folder=tmp_path)
