"""Writing a labelled set for a labelling tool. Each format has a writer beside its reader."""
