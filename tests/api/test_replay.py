from tests.compatibility.support import unpack_format_1
from tests.support import run


def test_a_batch_is_not_drawn_from_records_that_have_changed(tmp_path):
    stored = unpack_format_1(tmp_path)
    stored.write_train()  # as many, but with the bad one mended
    outcome = run("replay", "--model_dir", stored.run_folder, "--step=301")
    assert (outcome.code, "cannot be rebuilt" in outcome.err) == (1, True)
    assert "there were" not in outcome.err
    assert not (stored.run_folder / "replay").exists()
