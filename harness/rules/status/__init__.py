"""What becomes of every field: honoured, without effect, changed on purpose, or refused."""

from harness.rules.status import input_and_eval, models, training
from harness.specs import augmentations
from harness.specs.fields import Table

# By `Message.field`, or by path where one message type plays two parts.
STATUS: Table = models.STATUS | training.STATUS | augmentations.STATUS | input_and_eval.STATUS
