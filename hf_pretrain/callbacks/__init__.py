"""The public additions to any `Trainer`. They know no stage and no method."""
