"""The few tokens that the model may say. Changing them changes `cache.FORMAT`."""

START, END, UNKNOWN = "<pad>", "</s>", "<unk>"

LETTERS = "ABCDEFGHIJKLMNOPQRST"
NO_YES = ("▁no", "▁yes")
LETTER_LABELS = tuple(f"▁{letter}" for letter in LETTERS)
LABELS = (*NO_YES, *LETTER_LABELS)
