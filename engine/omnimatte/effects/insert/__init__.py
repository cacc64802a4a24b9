"""`insert`: images that are carried through a shot on the background's motion, under the layers (docs/inserting.md)."""
