"""What `harness explain` says of the findings of evaluation."""

EVALUATION = {
    "map-near-zero": """The checkpoint scores next to nothing.

The finding gives the likely cause, with the evidence for it: no detection passes `score_threshold`,
the boxes are right and their classes wrong, or batch norm's stored statistics lag behind the
weights. With none of these, and a finite loss, the model probably needs more training.""",
}
