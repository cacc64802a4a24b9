"""Effects that are composited from a split's layers (docs/effects.md)."""
