"""Private. Files or the hub -> text -> token ids -> windows."""
