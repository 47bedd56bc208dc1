"""What each task does with examples: reading, encoding, predicting and scoring."""
