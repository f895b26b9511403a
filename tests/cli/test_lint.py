import codecs
import json
import re
import stat
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.document import parse
from harness.config.source import Source
from harness.rules import engine
from harness.rules.context import LintOptions
from harness.runs.changes import changes
from tests.support import SMALL_CONFIG, codes, grave, run


def reported(*words):
    return [f["code"] for f in json.loads(run("lint", *words, "--format=json").out)["findings"]]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_fix_changes_the_value_and_no_other_byte(project, mark, encoding, newline):
    def saved(text):
        return mark + f"# Modèle 猫\n{text}".replace("\n", newline).encode(encoding)

    text = project.config.read_text()
    project.config.write_bytes(saved(text))
    outcome = run("lint", project.config, "--gpus=3", "--fix")
    assert outcome.code == 0
    assert re.search(r"fixed\[batch-not-divisible\].*changes what is learned", outcome.out)
    assert project.config.read_bytes() == saved(text.replace("size: 4  #", "size: 6  #"))


def test_a_guessed_encoding_is_a_warning_and_fix_keeps_it(project):
    text = f"# Modèle\n{project.config.read_text()}"
    project.config.write_bytes(text.encode("cp1252"))
    outcome = run("lint", project.config, "--gpus=3", "--fix")
    assert re.search(r"warning\[encoding-guessed\].*windows-1252\n.*:1:6", outcome.out)
    assert project.config.read_bytes() == text.replace("size: 4  #", "size: 6  #").encode("cp1252")


def test_fix_keeps_a_link_and_the_mode_and_leaves_a_read_only_file_alone(project):
    (link := project.folder / "link.config").symlink_to(project.config)
    project.config.chmod(0o440)
    assert reported(link, "--gpus=3", "--fix") == ["file-unwritable"]
    project.config.chmod(0o640)
    assert reported(link, "--gpus=3", "--fix") == []
    assert (link.is_symlink(), stat.S_IMODE(project.config.stat().st_mode)) == (True, 0o640)


def test_diff_is_what_fix_would_do_and_patch_can_apply_it(project):
    project.edit("num_steps: 6", "\tnum_steps = 6")
    before = project.config.read_text()
    outcome = run("lint", project.config, "--gpus=3", "--diff")
    assert (outcome.code, project.config.read_text()) == (1, before)
    (copy := project.folder / "copy").write_text(before)
    subprocess.run(["patch", "--quiet", copy], input=outcome.out.encode(), check=True)
    run("lint", project.config, "--gpus=3", "--fix")
    assert copy.read_text() == project.config.read_text() != before


# A mistake, as old and new text, and the fields that mending it may leave changed.
MISTAKES = [
    ("num_steps: 6", "num_steps = 6", ""),
    ("min_depth: 8", "min_depth 8  // why", ""),
    ("depth_multiplier: 0.1", "depth_multiplier: 1; depth_multiplier: 0.1", ""),
    ('"train.record"', "\u201ctrain.record\u201d", ""),
    ('"eval.record"', '".\\eval.record"', "eval_input_reader"),
    ("num_classes: 3", "num_classes: 1", ""),
    ("score_converter: SIGMOID", "", ""),
    ("batch_size: 4  #", "batch_size: 3  #", ""),
    ("height: 64", "height: 40", ""),
    ("fpn {", "batch_norm_trainable: true fpn {", ""),
    ("override_base", "batch_norm_trainable: false override_base", "model.ssd.freeze_batchnorm"),
    (
        "optimizer {",
        "data_augmentation_options { random_horizontal_flip {} random_crop_image {} } optimizer {",
        "train_config.data_augmentation_options",
    ),
]


@given(st.lists(st.sampled_from(MISTAKES), unique=True), st.booleans())
def test_fixes_converge_keep_comments_and_touch_only_what_they_name(project, mistakes, is_cramped):
    text = clean = SMALL_CONFIG.read_text()
    for old, new, _ in mistakes:
        text = text.replace(old, new, 1)
    if is_cramped:
        text = re.sub(r"([{}])\n *", r"\1 ", text)
    result = engine.lint_source(Source.of(text, str(project.config)), LintOptions(2), fix=True)
    assert set(codes(grave(result.findings))) <= {"batch-norm-frozen"}
    changed = changes(parse(Source.of(clean)).message, parse(result.source).message)
    assert {change.path for change in changed} == {path for *_, path in mistakes if path}
    comments = re.findall(r"(?:#|//)(.*)", text)
    assert re.findall(r"#(.*)", result.source.text) == comments


def test_a_label_map_is_linted_and_fixed_by_itself(project):
    labels = project.folder / "labels.pbtxt"
    labels.write_text("item {\n id: 1\n name: \u2018circle\u2019\n id: 2\n name: 'square'\n}\n")
    assert set(reported(labels)) == {"curly-quote", "field-set-twice"}
    assert reported(labels, "--fix") == []
    assert engine.parse_label_map(Source.read(labels))[0].ids == {"circle": 1, "square": 2}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("batch_size: 4  # harness: ignore[batch-not-divisible]", []),
        ("# harness: ignore[run-length, batch-not-divisible]\n\n# why\nbatch_size: 4", []),
        (
            "sync_replicas: true  # harness: ignore[batch-not-divisible]\nbatch_size: 4",
            ["batch-not-divisible"],
        ),
        (
            "batch_size: 4  # harness: ignore[batch-not-divisable]",
            ["batch-not-divisible", "ignore-unknown"],
        ),
        ("batch_size: 4  # harness: ignore", ["batch-not-divisible", "ignore-unknown"]),
    ],
)
def test_ignore_comments(project, line, expected):
    project.edit("batch_size: 4  # over all replicas", line)
    assert sorted(reported(project.config, "--gpus=3")) == expected


def test_what_lint_ignores_is_not_fixed_but_train_still_patches_an_error(project):
    project.edit("# over all replicas", "# harness: ignore[batch-not-divisible]")
    outcome = run("lint", project.config, "--gpus=3", "--diff")
    assert outcome.out == "" and "--fix would change nothing" in outcome.err
    assert "global 6" in project.train("--gpus=3", "--dry_run").out


def test_ignoring_by_flag_and_in_a_label_map(project):
    with open(project.folder / "labels.pbtxt", "a") as file:
        file.write("\nitem { id: 3 name: 'delta' }  # harness: ignore[label-map-duplicate]")
    assert reported(project.config, "--gpus=3", "--ignore=batch-not-divisible") == []


def test_github_annotations_keep_a_users_text_as_text(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.edit('"train.record"', '"50%\u2028::error::x"')
    project.config.rename("a,b.config")
    [line] = run("lint", "a,b.config", "--format=github").out.splitlines()
    assert line.startswith("::error file=a%2Cb.config,line=60,col=28,title=path-not-found::")
    assert r'"50%25\u2028::error::x"%0Atried' in line


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\x89PNG\0\0", "binary"),
        (b"runtime:\n  num_gpus: 1\ntask: {a: 1}\n", "YAML"),
        (b"---\nmodel: ssd\n", "YAML"),
        (b'{"model": {}}', "JSON"),
        (b"<!DOCTYPE html>", "web page"),
        (b"name,id\ncat,1\n", "no { ... } block"),
        (b"a {" * 100_000, "nested over 100"),
        (b"#" * (2**24 + 1), "over 16 MB"),
        (None, "folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_config_gets_one_line(tmp_path, content, words):
    path = tmp_path / "given"
    path.mkdir() if content is None else path.write_bytes(content)
    outcome = run("lint", path)
    assert (outcome.code, len(outcome.out.strip().splitlines())) == (1, 1)
    assert words in outcome.out


def test_accents_in_paths_and_class_names(project):
    labels = project.folder / "labels.pbtxt"
    labels.with_name("étiquettes.pbtxt").write_text(
        labels.read_text().replace("square", "carré"), "utf-16"
    )
    project.config.write_text(project.config.read_text().replace("labels.", "étiquettes."), "utf-8")
    assert reported(project.config) == []


@pytest.mark.parametrize(
    "flags", [["--fix", "--diff"], ["--fix", "--set=harness.seed=1"], ["--ignore=no"]]
)
def test_flags_that_cannot_work(project, flags):
    assert run("lint", project.config, *flags).code == 2
