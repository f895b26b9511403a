from harness.config.source import Source
from harness.findings.finding import Finding, Fix, GroupingRenderer, render


def record_finding(number, **fields):
    return Finding(
        code="image-undecodable",
        severity="error",
        message="it is HTML",
        file="a.record",
        record=number,
        offset=16 * number,
        **fields,
    )


def test_a_config_finding_points_at_its_text():
    finding = Source.of("a {\n  size: 3\n}", "p.config").finding(
        (6, 13), "error", "odd", "3 is odd", "or: 2", label="here", fix=Fix("use 4", ())
    )
    assert render(finding) == [
        "error[odd]: 3 is odd",
        "  --> p.config:2:3",
        " 2 |   size: 3",
        "   |   ^^^^^^^ here",
        "   = fix: use 4",
        "   = or: 2",
    ]


def test_a_record_finding_names_file_number_offset_and_image():
    assert render(record_finding(2, filename="b.jpg", step=9)) == [
        'error[image-undecodable]: a.record, record 2 (byte 32), "b.jpg"',
        "   = it is HTML (step 9)",
    ]


def test_a_users_text_cannot_steer_the_terminal():
    head, _ = render(record_finding(0, filename="\x1b[2Jé\n"))
    assert head.endswith('"\\x1b[2Jé\\n"')


def test_repeats_are_counted_and_not_lost():
    lines = GroupingRenderer("the log").lines(map(record_finding, range(25)))
    assert sum("(byte" in line for line in lines) == 20
    assert "error[image-undecodable]: 5 more records, named in the log" in lines
